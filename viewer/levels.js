// The chart of a heap's size over time: a band for each of the top call sites, and the peak.

import { byId, element, freshContext, themed } from './dom.js';
import { formatMs, formatRoundMs, formatWeight, roundTimes } from './figures.js';
import { Memo } from './scene.js';

/** @import { Scene } from './scene.js' */
/** @typedef {{ms: number, total: number, bytes: Map<string, number>}} Moment */

const CHART_HEIGHT = 150;
const CHART_MARGIN = 18; // above for the peak's label, and below for the times
const BAND_HUES = [24, 205, 140, 275, 50, 345, 175, 85];

/** @param {number} bytes */
const formatBytes = (bytes) => formatWeight(bytes, 'bytes');

export class LevelChart {
  #canvas = /** @type {HTMLCanvasElement} */ (byId('levels-canvas'));
  #painted = new Memo();
  /** @type {Moment[]} */
  #moments = [];
  /** @type {string[]} from the bottom band up; the last is the rest, which has no name */
  #sites;
  /** @type {Moment} */
  #peak;

  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
    const highest = /** @type {Map<string, number>} */ (new Map());
    for (const { ms, site, bytes } of scene.profile.levels) {
      if (this.#moments.at(-1)?.ms !== ms) this.#moments.push({ ms, total: 0, bytes: new Map() });
      const moment = this.#moments[this.#moments.length - 1];
      moment.total += bytes;
      moment.bytes.set(site, bytes);
      if (site) highest.set(site, Math.max(highest.get(site) ?? 0, bytes));
    }
    this.#sites = [...[...highest].sort((a, b) => b[1] - a[1]).map(([site]) => site), ''];
    const none = { ms: 0, total: 0, bytes: new Map() };
    this.#peak = this.#moments.reduce((a, b) => (b.total > a.total ? b : a), none);
    byId('levels').hidden = !this.#peak.total;
    this.#canvas.onpointermove = ({ offsetX }) => this.#show(this.#momentAt(offsetX));
    this.#canvas.onpointerleave = () => this.#show(this.#peak);
  }

  render() {
    if (byId('levels').hidden) return;
    const { isDark, state } = this.scene;
    const width = byId('levels-chart').clientWidth;
    this.#painted.get([isDark, width, state.search], () => this.#show(this.#peak));
  }

  get #lastMs() {
    return this.#moments[this.#moments.length - 1].ms || 1;
  }

  /** @param {number} x */
  #momentAt(x) {
    const ms = (x / this.#canvas.clientWidth) * this.#lastMs;
    return this.#moments.reduce((a, b) => (Math.abs(b.ms - ms) < Math.abs(a.ms - ms) ? b : a));
  }

  /** @param {number} band */
  #fill(band) {
    if (!this.#sites[band]) return themed('crowd');
    const shade = this.scene.isDark ? '45% 45%' : '70% 66%';
    return `hsl(${BAND_HUES[band % BAND_HUES.length]} ${shade})`;
  }

  /** @param {Moment} moment the one that the key describes */
  #show(moment) {
    this.#paint(moment);
    const { scene } = this;
    const rows = this.#sites.map((site, band) => {
      const patch = element('i', { className: 'swatch' });
      patch.style.background = this.#fill(band);
      const isChosen = Boolean(site) && scene.state.search === site;
      const onclick = () => scene.update({ search: isChosen ? '' : site });
      const size = element('b', {}, formatBytes(moment.bytes.get(site) ?? 0));
      const properties = { onclick, title: site, disabled: !site, ariaPressed: String(isChosen) };
      return element('button', properties, patch, size, element('span', {}, site || 'other sites'));
    });
    byId('levels-key').replaceChildren(...rows);
  }

  /** @param {Moment} chosen */
  #paint(chosen) {
    const width = byId('levels-chart').clientWidth;
    const context = freshContext(this.#canvas, width, CHART_HEIGHT);
    const floor = CHART_HEIGHT - CHART_MARGIN;
    const xOf = (/** @type {number} */ ms) => (ms / this.#lastMs) * (width - 1);
    const yOf = (/** @type {number} */ bytes) =>
      floor - (bytes / this.#peak.total) * (floor - CHART_MARGIN);

    // From the top band down, each over the last.
    const tops = this.#moments.map(({ total }) => total);
    for (let band = this.#sites.length - 1; band >= 0; band--) {
      context.beginPath();
      context.moveTo(0, floor);
      this.#moments.forEach(({ ms, bytes }, i) => {
        context.lineTo(xOf(ms), yOf(tops[i]));
        tops[i] -= bytes.get(this.#sites[band]) ?? 0;
      });
      context.lineTo(width - 1, floor);
      context.fillStyle = this.#fill(band);
      context.fill();
    }

    context.font = '11px system-ui, sans-serif';
    context.fillStyle = themed('faint');
    context.fillRect(0, floor, width, 1);
    for (const ms of roundTimes(this.#lastMs, width)) {
      context.fillRect(Math.round(xOf(ms)), floor, 1, 5);
      context.fillText(formatRoundMs(ms), xOf(ms) + 3, floor + 13);
    }

    const x = Math.round(xOf(chosen.ms));
    const what = chosen === this.#peak ? 'peak' : 'heap';
    const label = `${what} ${formatBytes(chosen.total)} at ${formatMs(chosen.ms)}`;
    context.font = '600 11px system-ui, sans-serif';
    context.fillStyle = themed('ink');
    context.fillRect(x, 3, 1, floor - 3);
    context.textAlign = x > width / 2 ? 'right' : 'left';
    context.fillText(label, x + (x > width / 2 ? -5 : 6), 12);
    context.textAlign = 'left';
    this.#canvas.ariaLabel = label;
  }
}
