// Turns sums into shares and, in a comparison, judges changes.

import { after_base, box_width, is_candidate, noise, noise_threshold, ratio } from './measures.js';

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
    const candidates = selection.costs().filter((cost) => is_candidate(cost.total.count));
    this.#threshold = noise_threshold(candidates.length);
  }

  /** @param {Tally} tally */
  width(tally) {
    return box_width(tally, this.total, this.comparison === 'share');
  }

  /** @param {Tally} tally */
  change(tally) {
    const { total } = this;
    const byShare = this.comparison === 'share';
    const before = ratio(tally.before, total.before);
    const after = ratio(tally.after, after_base(total, byShare));
    const growth = after - before;
    const isReal = Math.abs(growth) > this.#threshold * noise(tally, total, byShare);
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
