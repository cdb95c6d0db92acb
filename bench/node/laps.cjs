// Usage: node laps.cjs
// Does the same work about 100 frames deep, many times, and prints the quickest lap in microseconds.
function spin() {
    let sum = 0;
    for (let i = 0; i < 3e6; i++) sum = (sum * 31 + i) | 0;
    return sum;
}

// Distinct functions, so that no frame is read from the CPU's cache for being the last one again.
let call = spin;
for (let i = 0; i < 85; i++) call = new Function('next', `return function f${i}() { return next() + 1; }`)(call);

let least = Infinity;
for (let lap = 0; lap < 150; lap++) {
    const start = performance.now();
    call();
    least = Math.min(least, performance.now() - start);
}
console.log(1000 * least);
