// The timeline: a lane for each thread, over which dragging picks a range of time.

import { colour } from './colours.js';
import { byId, element, freshContext, themed } from './dom.js';
import { formatRoundMs, roundTimes } from './figures.js';
import { Memo } from './scene.js';
import { passes } from './selection.js';

/** @import { Profile, SampleRecord } from './profile.js' */
/** @import { Scene } from './scene.js' */
/** @typedef {{name?: string, weight: number, running: number, records: SampleRecord[]}} Thread */

const LANE_HEIGHT = 18;
const MOST_LANES = 100;
const BIN_WIDTH = 3;

/** A thread's weight in each slice of time. */
class Lane {
  /**
   * @param {Profile} profile
   * @param {SampleRecord[]} records
   * @param {Uint8Array | undefined} isMatch by record
   * @param {number} size
   */
  constructor(profile, records, isMatch, size) {
    this.running = new Float64Array(size);
    this.blocked = new Float64Array(size);
    this.matched = new Float64Array(size);
    const binsPerMs = size / profile.durationMs;
    for (const record of records) {
      const bins = record.origin.offCpu ? this.blocked : this.running;
      for (let i = 0; i < record.timeCount; i++) {
        const start = profile.times[record.firstTime + i] * binsPerMs;
        const span = profile.blockedAt(record, i) * binsPerMs;
        const weight = profile.weightAt(record, i);
        for (let bin = Math.floor(start); bin <= start + span && bin < size; bin++) {
          const part = span ? (Math.min(bin + 1, start + span) - Math.max(bin, start)) / span : 1;
          bins[bin] += part * weight;
          if (isMatch?.[record.index]) this.matched[bin] += part * weight;
        }
      }
    }
    this.peak = Math.max(...this.running.map((weight, bin) => weight + this.blocked[bin]));
  }
}

export class Timeline {
  #canvas = /** @type {HTMLCanvasElement} */ (byId('lanes'));
  #track = byId('track');
  #grouped = new Memo();
  #painted = new Memo();

  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
    byId('timeline').hidden = !scene.profile.timed || !scene.profile.records.length;
    this.#track.addEventListener('pointerdown', (event) => this.#drag(event));
    this.#track.addEventListener('keydown', (event) => this.#onKey(event));
  }

  render() {
    if (byId('timeline').hidden) return;
    const { filterKey, search, isDark, state } = this.scene;
    const threads = this.#grouped.get([filterKey], () => this.#listThreads());
    const width = this.#track.clientWidth;
    this.#painted.get([threads, search, isDark, width], () => this.#paint(threads, width));
    this.#showRange(state.range);
  }

  /**
   * Fills in the lanes' names, and returns their records, the busiest first. The thread filter
   * leaves the other lanes in sight, so that a click can move to one of them.
   */
  #listThreads() {
    const { profile, state } = this.scene;
    const filters = [...state.filters].filter(([facet]) => facet !== 'thread');
    const origins = new Set(profile.origins.filter((origin) => passes(origin, filters)));
    /** @type {Map<string | undefined, Thread>} */
    const byName = new Map();
    for (const record of profile.records) {
      if (!origins.has(record.origin)) continue;
      const name = record.origin.facets.get('thread');
      const thread = byName.get(name) ?? { name, weight: 0, running: 0, records: [] };
      byName.set(name, thread);
      thread.weight += record.weight;
      if (!record.origin.offCpu) thread.running += record.weight;
      thread.records.push(record);
    }
    // By wall time, every thread that lives throughout would weigh the same.
    const threads = [...byName.values()];
    threads.sort((a, b) => b.running - a.running || b.weight - a.weight);
    const lanes = threads.slice(0, MOST_LANES);
    if (threads.length > 1)
      lanes.unshift({ weight: 0, running: 0, records: threads.flatMap(({ records }) => records) });

    const chosen = state.filters.get('thread');
    const buttons = lanes.map(({ name }) => {
      const label = name ?? `all ${threads.length} threads`;
      const onclick = () => this.scene.filter('thread', name === chosen ? undefined : name);
      const ariaPressed = String(name === chosen);
      return element('button', { onclick, ariaPressed, title: label, tabIndex: -1 }, label);
    });
    byId('lane-names').replaceChildren(...buttons);
    return lanes;
  }

  /**
   * @param {Thread[]} threads
   * @param {number} width
   */
  #paint(threads, width) {
    const { profile, search, isDark, state } = this.scene;
    const context = freshContext(this.#canvas, width, threads.length * LANE_HEIGHT);
    // With fewer samples than bins, a busy thread would look like a comb.
    const busiest = threads[threads.length > 1 ? 1 : 0]?.records ?? [];
    const times = busiest.reduce((sum, r) => sum + (r.origin.offCpu ? width : r.timeCount), 0);
    const size = Math.ceil(Math.max(1, Math.min(width / BIN_WIDTH, Math.max(times / 4, 50))));
    const lanes = threads.map(({ records }) => new Lane(profile, records, search?.records, size));
    const threadPeak = Math.max(...lanes.slice(lanes.length > 1 ? 1 : 0).map((lane) => lane.peak));
    const [running, blocked, rule] = ['running', 'blocked', 'rule'].map(themed);
    const chosen = state.filters.get('thread');

    lanes.forEach((lane, row) => {
      const floor = (row + 1) * LANE_HEIGHT - 1;
      const scale = (LANE_HEIGHT - 3) / Math.max(lane.peak, threadPeak);
      /** @type {(fill: string, weights: Float64Array) => void} */
      const paintBars = (fill, weights) => {
        context.fillStyle = fill;
        weights.forEach((weight, bin) => {
          const [left, right] = [bin, bin + 1].map((edge) => Math.round((edge * width) / size));
          if (weight) context.fillRect(left, floor, right - left, -Math.max(1, weight * scale));
        });
      };
      context.globalAlpha = chosen === undefined || chosen === threads[row].name ? 1 : 0.3;
      paintBars(blocked, lane.blocked.map((weight, bin) => weight && weight + lane.running[bin]));
      paintBars(running, lane.running);
      paintBars(colour('match', isDark, -12), lane.matched);
      context.fillStyle = rule;
      context.fillRect(0, floor, width, 1);
    });
    this.#labelAxis(width);
  }

  /** @param {number} width */
  #labelAxis(width) {
    const { durationMs } = this.scene.profile;
    const marks = roundTimes(durationMs, width).map((ms) => {
      const mark = element('span', {}, formatRoundMs(ms));
      mark.style.left = `${(ms / durationMs) * width}px`;
      return mark;
    });
    byId('axis').replaceChildren(...marks);
  }

  /** @param {number[]} range */
  #showRange([from, to]) {
    const { durationMs } = this.scene.profile;
    const band = byId('range');
    band.hidden = from === undefined;
    band.style.left = `${(100 * from) / durationMs}%`;
    band.style.width = `${(100 * (to - from)) / durationMs}%`;
  }

  /** @param {PointerEvent} down */
  #drag(down) {
    if (down.button !== 0) return;
    const track = this.#track;
    const { left, width } = track.getBoundingClientRect();
    /** @param {PointerEvent} event */
    const rangeTo = ({ clientX }) =>
      Math.abs(clientX - down.clientX) < 3
        ? []
        : this.#rangeOf((down.clientX - left) / width, (clientX - left) / width);
    track.setPointerCapture(down.pointerId);
    track.onpointermove = (event) => this.#showRange(rangeTo(event));
    track.onpointerup = track.onpointercancel = (event) => {
      track.onpointermove = track.onpointerup = track.onpointercancel = null;
      this.scene.update(event.type === 'pointerup' ? { range: rangeTo(event) } : {});
    };
  }

  /** @param {...number} edges as shares of the profile's duration */
  #rangeOf(...edges) {
    const { durationMs } = this.scene.profile;
    const times = edges.map((edge) => Math.ceil(Math.min(Math.max(edge, 0), 1) * durationMs * 1e3));
    return times[0] === times[1] ? [] : times.sort((a, b) => a - b).map((us) => us / 1e3);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const { state, profile: { durationMs } } = this.scene;
    const [from = 0, to = 1] = state.range.map((ms) => ms / durationMs);
    const step = (to - from) / 4;
    const moves = {
      ArrowLeft: [-Math.min(step, from), -Math.min(step, from)],
      ArrowRight: [Math.min(step, 1 - to), Math.min(step, 1 - to)],
      ArrowUp: [step, -step],
      ArrowDown: [-2 * step, 2 * step],
    }[event.key];
    if (!moves) return;
    event.preventDefault();
    this.scene.update({ range: this.#rangeOf(from + moves[0], to + moves[1]) }, 'tweak');
  }
}
