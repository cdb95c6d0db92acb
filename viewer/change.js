// Turns sums into shares and, in a comparison, judges changes.

import { isTestable, noiseStatistic, noiseThreshold, ratio } from './noise.js';

/** @import { SampleSelection, Tally } from './selection.js' */

export class Judge {
  #threshold = 0;

  /**
   * @param {SampleSelection} selection
   * @param {'' | 'share' | 'absolute'} comparison
   */
  constructor(selection, comparison) {
    this.total = selection.total;
    this.comparison = comparison;
    if (!comparison) return;
    const tested = selection.costs().filter(({ total }) => isTestable(total));
    this.#threshold = noiseThreshold(tested.length);
  }

  /**
   * As a share of the whole. Both sides take up room, so that what vanished is still drawn.
   * @param {Tally} tally
   */
  width({ after, before }) {
    const { total } = this;
    if (this.comparison !== 'share') return ratio(after + before, total.after + total.before);
    return (ratio(after, total.after) + ratio(before, total.before)) / 2;
  }

  /** @param {Tally} tally */
  change(tally) {
    const { total } = this;
    const byShare = this.comparison === 'share';
    const before = ratio(tally.before, total.before);
    const after = ratio(tally.after, byShare ? total.after : total.before);
    const growth = after - before;
    const isReal = noiseStatistic(tally, total, byShare) > this.#threshold;
    return { before, after, growth, isReal };
  }

  /**
   * What lists are sorted by: the share or, in a comparison, the size of the change, real first.
   * @param {Tally} tally
   */
  rank(tally) {
    if (!this.comparison) return this.width(tally);
    const { growth, isReal } = this.change(tally);
    const size = Math.abs(growth) / (1 + Math.abs(growth));
    return size + (isReal ? (growth > 0 ? 2 : 1) : 0);
  }
}
