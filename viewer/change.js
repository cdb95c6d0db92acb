// Turns sums into shares and, in a comparison, judges changes as src/profile/analysis.c does.

/** @import { SampleSelection, Tally } from './selection.js' */

/**
 * @param {number} part
 * @param {number} whole
 */
export function ratio(part, whole) {
  return whole ? part / whole : 0;
}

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
    const chances = 1 + selection.costs().filter((cost) => cost.total.count >= 10).length;
    this.#threshold = Math.sqrt(2 * Math.log(chances / 0.01));
  }

  /**
   * Its share of the whole. Both sides of a comparison take up room, so what vanished is drawn.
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
    const afterTotal = byShare ? total.after : total.before;
    const p = byShare ? ratio(tally.after + tally.before, total.after + total.before) : 0;
    /** @type {(inside: number, all: number, weight: number) => number} */
    const variance = (inside, all, weight) =>
      ratio((1 - p) ** 2 * inside + p ** 2 * (all - inside), weight ** 2);
    const noise = Math.sqrt(
      variance(tally.afterVariance, total.afterVariance, afterTotal) +
        variance(tally.beforeVariance, total.beforeVariance, total.before),
    );
    const before = ratio(tally.before, total.before);
    const after = ratio(tally.after, afterTotal);
    const growth = after - before;
    return { before, after, growth, isReal: Math.abs(growth) > this.#threshold * noise };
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
