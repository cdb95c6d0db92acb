#!/usr/bin/env bats
# Python's suspended asyncio tasks and its names for threads, against what it says itself.

load ../support/common
load ../support/stopped
load ../sources/record
load runtimes

setup() {
    need_attach
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_server
}

# park VERSION COPIES
park() {
    use_python "$1"
    rm -f input reported && mkfifo input
    "$PYTHON" -X utf8 "$FIXTURES/python/parked.py" "$2" 0<>input >reported 3>&- &
    SERVER=$!
    wait_until grep -qsx ready reported
}

assert_as_reported() {
    "$UNSPOOL" stack --json "$1" >dump.json
    jq -r '.parked[] | select(.truncated == null) |
           ([.frames[] | "\(.function | sub(".*\\."; "")):\(.line)"] | join(" ")) as $frames |
           "\(.tasks[].name) [\(.state)] \($frames)"' dump.json | sort >found
    assert_equal "$(grep -vx ready reported | sort | diff - found | head)" ''
    assert_equal "$(jq -r '.stacks[] | select(any(.frames[]; .function | test("Thread.run$|^run$")) and
                                              all(.frames[]; .function != "<module>")) | .threads[].name' dump.json)" \
        'a loop of its own, ü'
}

@test "tasks and names of threads are as Python reports them, live and in a core" {
    park 3.11 1000
    assert_as_reported "$SERVER"
    run -0 "$UNSPOOL" stack "$SERVER"
    assert_matches "$output" '1000 asyncio tasks \(Task-[^)]*\.\.\.\), awaiting a future.*\(python\) Queue.get at .*\(python\) reader at '
    gdb -nx -batch -p "$SERVER" -ex 'gcore dump' >/dev/null 2>&1
    assert_as_reported dump
}

@test "so they are in every other version" {
    for version in 3.9 3.10 3.12 3.13 3.13t 3.14 3.14t 3.15; do
        echo "$version"
        park "$version" 3
        assert_as_reported "$SERVER"
        end_server
    done
}

@test "a profile has Python's names for threads" {
    "$UNSPOOL" record -F 999 -o out.pb.gz -- /usr/bin/python3.11 "$FIXTURES/python/places.py" 0.4 threads >/dev/null
    run -0 /usr/bin/go tool pprof -symbolize=none -tags out.pb.gz
    assert_matches "$output" ' Thread-1 \(with_gil\)'
    assert_matches "$output" ' Thread-2 \(without_gil\)'
}
