// The significance test of a comparison. src/profile/noise.c explains it, and a test holds the two
// to one verdict.

/** @import { Tally } from './selection.js' */
/** @typedef {Pick<Tally, 'after' | 'before' | 'afterVariance' | 'beforeVariance'>} Sums */

const FEWEST_SAMPLES = 10;
const FALSE_ALARM_RATE = 0.01;

/** @type {(part: number, whole: number) => number} */
export const ratio = (part, whole) => (whole > 0 ? part / whole : 0);

/** @param {Tally} part */
export const isTestable = (part) => part.count >= FEWEST_SAMPLES;

/** @param {number} tests */
export const noiseThreshold = (tests) => 2 * Math.log((1 + tests) / FALSE_ALARM_RATE);

/** @param {Sums} sums */
const dispersionsOf = (sums) =>
  [ratio(sums.afterVariance, sums.after), ratio(sums.beforeVariance, sums.before)];

/**
 * The weight of one effective sample, after and before.
 * @param {Sums} part
 * @param {Tally} whole
 */
function dispersions(part, whole) {
  const [after, before] = dispersionsOf(whole);
  const hasEqualWeights =
    after * (whole.count - whole.beforeCount) <= 1.1 * whole.after &&
    before * whole.beforeCount <= 1.1 * whole.before;
  if (hasEqualWeights) return [after, before];
  const larger = Math.max(...dispersionsOf(part));
  return [larger, larger];
}

/** @type {(part: Sums, whole: Tally) => number[]} */
function effectiveCounts(part, whole) {
  const [after, before] = dispersions(part, whole);
  return [ratio(part.after, after), ratio(part.before, before)];
}

/** @type {(counts: number[], share: number) => number} */
function deviance([first, second], share) {
  const sum = first + second;
  /** @type {(count: number, part: number) => number} */
  const term = (count, part) => (count > 0 ? count * Math.log(count / (sum * part)) : 0);
  return 2 * (term(first, share) + term(second, 1 - share));
}

/**
 * @param {Tally} part
 * @param {Tally} whole
 * @param {boolean} byShare
 */
export function noiseStatistic(part, whole, byShare) {
  if (!isTestable(part) || !whole.after || !whole.before) return 0;
  const counts = effectiveCounts(part, whole);
  if (!byShare) {
    const [after, before] = dispersions(part, whole);
    return deviance(counts, before / (after + before));
  }
  /** @param {keyof Sums} key */
  const left = (key) => Math.max(whole[key] - part[key], 0);
  const rest = effectiveCounts({
    after: left('after'),
    before: left('before'),
    afterVariance: left('afterVariance'),
    beforeVariance: left('beforeVariance'),
  }, whole);
  const share = (counts[0] + rest[0]) / (counts[0] + counts[1] + rest[0] + rest[1]);
  return deviance(counts, share) + deviance(rest, share);
}
