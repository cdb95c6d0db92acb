# Usage: service.rb ROUNDS. Does the work of service.py, and prints the same figures.
require "erb"
require "json"
require "zlib"

PAGE = ERB.new("<% items.each do |item| %><li><%= ERB::Util.h(item) %></li><% end %>")

def handle(number)
  items = Array.new(40) { |i| { name: "item #{number} #{i}", tags: (0...i % 5).to_a } }
  text = JSON.pretty_generate(items) + PAGE.result_with_hash(items: items)
  Zlib.deflate(text.gsub(/\s+/, " ").scan(/.{1,60}/).sort_by(&:reverse).join("\n"))
end

def middleware(depth, number) = depth.zero? ? handle(number) : middleware(depth - 1, number)
def cpu = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)
def wall = Process.clock_gettime(Process::CLOCK_MONOTONIC)

began = wall
laps = Array.new(Integer(ARGV[0]) / 100) do
  start = cpu
  100.times { |number| middleware(20, number) }
  cpu - start
end
printf "%f %f %f\n", laps.min, [(wall - began) / laps.sum - 1, 0].max, cpu
