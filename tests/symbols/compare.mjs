// Usage: compare.mjs UNSPOOL BINARY SYMBOL_FILE < ADDRESSES
// Compares each inline chain with llvm-symbolizer's: functions, files, lines and columns. Prints
// how many fall under each kind of difference, and fails if any fits none of them.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { posix } from "node:path";

const [unspool, binary, symbolFile] = process.argv.slice(2);
const addresses = [...new Set(readFileSync(0, "utf8").trim().split("\n"))];

function output(program, args, lines = []) {
  const input = lines.join("\n") + "\n";
  const stdio = [lines.length ? "pipe" : "ignore", "pipe", "ignore"];
  const options = { stdio, encoding: "utf8", maxBuffer: 2 ** 30 };
  return execFileSync(program, args, lines.length ? { ...options, input } : options);
}

function llvmChains(lines, ...flags) {
  const text = output("llvm-symbolizer", ["--no-demangle", ...flags, "-e", binary], lines);
  const answers = text.trimEnd().split("\n\n");
  return answers.map((answer) =>
    [...answer.matchAll(/(.*)\n(.*):(\d+):(\d+)/g)].map(([, name, file, line, column]) => ({
      name: name === "??" ? null : name.replace(/@.*/, ""),
      file: file === "??" ? null : file,
      line: Number(line),
      column: Number(column),
    })),
  );
}

const ours = output(unspool, ["symbolize", "--json", "-e", binary], addresses)
  .trimEnd()
  .split("\n")
  .map((line) => JSON.parse(line).frames)
  .map((frames) => frames.map(({ linkage_name: name, ...place }) => ({ name, ...place })))
  .map((frames) => (frames.length ? frames : [{ name: null, file: null, line: 0, column: 0 }]));
const theirs = llvmChains(addresses);

const withoutSuffix = (name) =>
  name?.replace(/(\.(cold|isra|part|constprop|llvm|localalias|lto_priv|\d+))+$/, "");

// The symbols that go by each name, with a compiler's suffix or without.
const symbols = new Map();
const listing = output("nm", ["--print-size", symbolFile]);
for (const [, start, size, name] of listing.matchAll(/^(\w+) (\w{16} )?\w ([^@\n]+)/gm)) {
  const symbol = { start: parseInt(start, 16), size: parseInt(size ?? "0", 16) };
  for (const key of new Set([name, withoutSuffix(name)]))
    symbols.set(key, [...(symbols.get(key) ?? []), symbol]);
}

const areAliases = (a, b) =>
  symbols.get(a)?.some((one) => symbols.get(b)?.some((other) => one.start === other.start));
// A label with no size is allowed the few bytes of a trampoline.
const covers = (name, address) =>
  symbols.get(name)?.some(({ start, size }) => address >= start && address < start + (size || 16));

// gcc's DWARF spells a constructor or destructor C4 or D4, and its symbols C1, C2, D0, D1 or D2.
const isStructorVariant = (our, their) =>
  [...our.matchAll(/[CD]4/g)].some(
    ({ index }) =>
      their?.startsWith(our.slice(0, index + 1)) && "012".includes(their[index + 1] ?? "?"),
  );

// Each returns "" for no difference, the kind of an explained one, or null.
function compareNames(our, their, sourceName, address) {
  if (our === their) return "";
  if (our === withoutSuffix(their))
    return "an alias: llvm names the compiler's clone (.cold, .isra), and we the function";
  if (areAliases(our, withoutSuffix(their)))
    return "an alias: we pick the name that a programmer would write";
  if (our && isStructorVariant(our, their))
    return "an alias: llvm names a clone of one variant of a constructor, and DWARF the constructor";
  if (our && our === sourceName && !/^_[ZR]/.test(their))
    return "an alias: llvm gives the name from an asm label (__GI_x), and we the one in the source";
  if (their && our?.endsWith(`::${their}`))
    return "a member with no linkage name: llvm gives its bare name, and we its class too";
  if (!their && binary !== symbolFile && covers(our, address))
    return "no name from llvm, which ignores the symbol table of a debug file; nm agrees with us";
  return null;
}

function comparePlaces(our, their) {
  if (our.line !== their.line || our.column !== their.column) return null;
  if (our.file === their.file) return "";
  if (!our.file) return our.line ? null : "no line: llvm guesses a file from the symbol table";
  const [a, b] = [our.file, their.file ?? ""].map(posix.normalize);
  return a === b || (a[0] !== "/" && b.endsWith(`/${a}`))
    ? "the same file: llvm 14 repeats a relative compile directory"
    : null;
}

function kindsOf(index, sourceChain) {
  if (ours[index].length !== theirs[index].length) return [null];
  const address = Number(addresses[index]);
  return ours[index].flatMap((our, depth) => [
    compareNames(our.name, theirs[index][depth].name, sourceChain?.[depth]?.name, address),
    comparePlaces(our, theirs[index][depth]),
  ]);
}

// Where that leaves doubt, ask llvm for the names as the source has them.
const doubtful = [...addresses.keys()].filter((index) => kindsOf(index).includes(null));
const doubtfulAddresses = doubtful.map((index) => addresses[index]);
const sourceChains = doubtful.length ? llvmChains(doubtfulAddresses, "--functions=short") : [];
const sourceChainOf = new Map(doubtful.map((index, i) => [index, sourceChains[i]]));

const show = (chain) => chain.map((at) => `${at.name} ${at.file}:${at.line}:${at.column}`);
const counts = new Map();
let unexplained = 0;
for (const index of addresses.keys()) {
  const kinds = new Set(kindsOf(index, sourceChainOf.get(index)));
  if (kinds.has(null) && unexplained++ < 8)
    console.log(addresses[index], { ours: show(ours[index]), llvm: show(theirs[index]) });
  for (const kind of kinds) if (kind) counts.set(kind, (counts.get(kind) ?? 0) + 1);
}
for (const [kind, count] of counts) console.log(`${count}\t${kind}`);
console.log(`${ours.filter((chain) => chain.length > 1).length}\tchains with inlined calls`);
console.log(`${unexplained}\tunexplained, of ${addresses.length} distinct addresses`);
process.exitCode = unexplained ? 1 : 0;
