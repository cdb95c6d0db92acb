// Turns sums into shares and, in a comparison, judges changes.

import { isTestable, noiseStatistic, noiseThreshold, ratio } from './noise.js';
import { SampleSelection } from './selection.js';

/** @import { Tally } from './selection.js' */

export class Judge {
  #threshold = 0;

  /**
   * @param {SampleSelection} selection
   * @param {'' | 'share' | 'absolute'} comparison
   */
  constructor(selection, comparison) {
    const { total, profile } = selection;
    this.total = total;
    /** What changes are measured against. */
    this.whole = total;
    this.comparison = comparison;
    if (!comparison) return;
    // What exists on one side only cannot be its own yardstick.
    if (!total.before || !total.after)
      this.whole = new SampleSelection(profile, new Map(), []).total;
    const tested = selection.costs().filter(({ total }) => isTestable(total));
    this.#threshold = noiseThreshold(tested.length);
  }

  /**
   * As a share of the whole. Both sides take up room, so that what vanished is still drawn.
   * @param {Tally} tally
   */
  width({ after, before }) {
    const { total } = this;
    if (this.comparison !== 'share' || !total.after || !total.before)
      return ratio(after + before, total.after + total.before);
    return (ratio(after, total.after) + ratio(before, total.before)) / 2;
  }

  /** @param {Tally} tally */
  change(tally) {
    const { whole } = this;
    const byShare = this.comparison === 'share';
    const before = ratio(tally.before, whole.before);
    const after = ratio(tally.after, byShare ? whole.after : whole.before || whole.after);
    const growth = after - before;
    // In a measure that one run lacks altogether, there is no noise to compare with.
    const isReal = whole.before && whole.after
      ? noiseStatistic(tally, whole, byShare) > this.#threshold
      : isTestable(tally);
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
