// Usage: compare_perf.mjs PPROF_RAW PERF_SCRIPT
// Fails unless the user stacks that perf finishes are ours too, but for its rare skips:
// the same binaries, frame for frame, and the same functions where perf has a C name. Aliases of
// one function are not compared.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import process from "node:process";

const [ours, theirs] = process.argv.slice(2).map((path) => readFileSync(path, "utf8"));
const [samples, locationText, mappingText] = ours.split(/^(?:Locations|Mappings)$/m);

const binaries = new Map(
  [...mappingText.matchAll(/^(\d+): \S+ (\S+)/gm)].map(([, id, path]) => [id, basename(path)]),
);
const locations = new Map();
for (const text of locationText.split(/^(?= *\d+: 0x)/m)) {
  const [, id, mapping] = text.match(/^ *(\d+): 0x\w+ (?:M=(\d+))?/) ?? [];
  if (mapping) locations.set(id, { binary: binaries.get(mapping), text });
}

const byBinaries = new Map();
for (const [, ids] of samples.matchAll(/^ *\d+ +\d+: ([\d ]+)$/gm)) {
  const frames = ids.trim().split(" ").flatMap((id) => locations.get(id) ?? []);
  const key = frames.map((frame) => frame.binary).join();
  if (!byBinaries.has(key)) byBinaries.set(key, []);
  byBinaries.get(key).push({ frames });
}

const isComparable = ({ name, binary }) => /^[a-zA-Z]\w+$/.test(name) && !/^(libc|ld-)/.test(binary);

const agree = (theirs, own) =>
  theirs.binary === own.binary && (!isComparable(theirs) || own.text.includes(theirs.name));

const isOurs = (frames) =>
  byBinaries
    .get(frames.map((frame) => frame.binary).join())
    ?.some((stack) => frames.every((frame, i) => agree(frame, stack.frames[i])));

// Where it fails to use CFI, perf follows the frame pointer, and so skips callers.
const isPartOfOurs = (frames) =>
  [...byBinaries.values()].flat().some((stack) => {
    let found = 0;
    for (const own of stack.frames) found += found < frames.length && agree(frames[found], own);
    return found === frames.length && stack.frames.length > found;
  });

let skipping = 0;
let finished = 0;
for (const sample of theirs.split("\n\n")) {
  const frames = [...sample.matchAll(/^\s+([0-9a-f]+) (.*) \((.*)\)$/gm)]
    .filter(([, address]) => address.length < 16)
    .map(([, , name, path]) => ({ name, binary: basename(path) }));
  const root = frames.at(-1)?.name;
  if (!/^(_start|__libc_start_call_main|_*(GI___)?clone3?)$/.test(root)) continue;
  // clone has no CFI around its system call, so perf stops there in the parent too.
  if (frames.length === 1) continue;
  // perf often stops at the caller of main. We go two further, unless the copy ends there.
  const start = [frames.at(-1), { name: "_start", binary: frames.at(-2)?.binary }];
  const goesFurther = root === "__libc_start_call_main";
  const ends = goesFurther ? [0, 1, 2].map((count) => start.slice(0, count)) : [[]];
  if (ends.some((end) => isOurs([...frames, ...end]))) finished++;
  else if (isPartOfOurs(frames)) skipping++;
  else assert.fail(`we lack this stack:\n${sample}`);
}
assert.ok(skipping <= 2 + finished / 100, `we have more frames than perf in ${skipping} stacks`);
assert.ok(finished >= 20, `perf finished only ${finished} stacks`);
process.stdout.write(`${finished} stacks agree\n`);
