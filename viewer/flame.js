// The flame graph, with its root at the top. The canvas is only as tall as the window, and is
// redrawn as it scrolls.

import { costText, homeOf } from './cells.js';
import { changeColour, colour, frameColour } from './colours.js';
import { byId, element, freshContext, themed } from './dom.js';
import { formatCount, samplesWord } from './figures.js';
import { baseName, fitName } from './names.js';

/** @import { Scene } from './scene.js' */
/** @import { CallNode } from './tree.js' */
/** @typedef {{node: CallNode, x: number, width: number}} Box */
/** @typedef {{x: number, width: number, count: number}} Crowd of boxes too narrow to draw */

const ROW_HEIGHT = 19;
const LEAST_BOX_WIDTH = 2;

export class FlameGraph {
  #scroller = byId('flame');
  #canvas = /** @type {HTMLCanvasElement} */ (byId('flame-canvas'));
  #tooltip = byId('tooltip');
  /** @type {Box[][]} by level */
  #rows = [];
  /** @type {Crowd[][]} by level */
  #crowds = [];
  /** @type {CallNode | undefined} where the keyboard is */
  #cursor;
  /** @type {CallNode | undefined} */
  #zoomed;

  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
    this.#scroller.addEventListener('scroll', () => this.#paint());
    this.#scroller.addEventListener('keydown', (event) => this.#onKey(event));
    this.#canvas.addEventListener('mousemove', (event) => this.#hover(event));
    this.#canvas.addEventListener('mouseleave', () => (this.#tooltip.hidden = true));
    this.#canvas.addEventListener('click', (event) => {
      const box = this.#boxAt(event);
      if (box) this.#zoomTo(box.node);
    });
  }

  render() {
    const { tree, state } = this.scene;
    const zoomed = tree.find(state.zoom);
    const hasMoved = zoomed !== this.#zoomed;
    this.#zoomed = zoomed;
    this.#tooltip.hidden = true;
    this.#layOut(zoomed);
    if (hasMoved) {
      this.#cursor = zoomed;
      this.#reveal(zoomed.level, this.#scroller.clientHeight / 2);
    }
    this.#paint();
  }

  /** @param {CallNode} zoomed */
  #layOut(zoomed) {
    const fullWidth = this.#scroller.clientWidth;
    const scale = fullWidth / zoomed.width;
    this.#rows = zoomed.lineage().map((node) => [{ node, x: 0, width: fullWidth }]);
    this.#crowds = [];
    for (let level = zoomed.level + 1; this.#rows[level - 1].length; level++) {
      const row = (this.#rows[level] = /** @type {Box[]} */ ([]));
      this.#crowds[level] = [];
      for (const parent of this.#rows[level - 1]) {
        const children = this.scene.tree.childrenOf(parent.node);
        for (const node of children) {
          const x = (node.left - zoomed.left) * scale;
          if (node.width * scale < LEAST_BOX_WIDTH) {
            const last = children[children.length - 1];
            const width = (last.left + last.width - node.left) * scale;
            this.#crowds[level].push({ x, width, count: children.length - children.indexOf(node) });
            break;
          }
          row.push({ node, x, width: node.width * scale });
        }
      }
    }
    byId('flame-extent').style.height = `${this.#rows.length * ROW_HEIGHT}px`;
  }

  /**
   * Scrolls a level into view, with `room` pixels to spare below it.
   * @param {number} level
   * @param {number} room
   */
  #reveal(level, room) {
    const { scrollTop, clientHeight } = this.#scroller;
    const top = level * ROW_HEIGHT;
    this.#scroller.scrollTop = Math.min(top, Math.max(scrollTop, top + room - clientHeight));
  }

  /** @param {CallNode} node */
  #nameOf(node) {
    if (node.parent) return this.scene.shortName(node.id);
    return node.tally.count ? 'all' : 'no samples';
  }

  #paint() {
    const { clientWidth, clientHeight, scrollTop } = this.#scroller;
    const context = freshContext(this.#canvas, clientWidth, clientHeight);
    context.font = `12px ${themed('code-font')}`;
    context.textBaseline = 'middle';
    const pen = { context, ink: themed('box-ink'), characterWidth: context.measureText('m').width };
    const [crowdColour, faint] = ['crowd', 'faint'].map(themed);
    const end = Math.min(this.#rows.length, (scrollTop + clientHeight) / ROW_HEIGHT);
    for (let level = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT)); level < end; level++) {
      const y = level * ROW_HEIGHT - scrollTop;
      context.globalAlpha = 1;
      for (const { x, width, count } of this.#crowds[level] ?? []) {
        if (width < 1) continue;
        context.fillStyle = crowdColour;
        context.fillRect(Math.round(x), y, Math.floor(width), ROW_HEIGHT - 1);
        const label = `${formatCount(count)} more`;
        context.fillStyle = faint;
        if (width > (label.length + 1) * pen.characterWidth) context.fillText(label, x + 4, y + 10);
      }
      this.#paintRow(pen, level, y);
    }
  }

  /**
   * @param {{context: CanvasRenderingContext2D, ink: string, characterWidth: number}} pen
   * @param {number} level
   * @param {number} y
   */
  #paintRow({ context, ink, characterWidth }, level, y) {
    const { profile, judge, search, isDark, selected } = this.scene;
    const isAboveZoom = level < (this.#zoomed?.level ?? 0);
    for (const { node, x, width } of this.#rows[level]) {
      const left = Math.round(x);
      const inner = Math.max(1, Math.round(x + width) - left - 1);
      const isMatch = search?.functions[node.id];
      context.globalAlpha = isMatch ? 1 : isAboveZoom ? 0.55 : search ? 0.45 : 1;
      if (isMatch) context.fillStyle = colour('match', isDark);
      else if (judge.comparison) context.fillStyle = changeColour(judge, node.tally, isDark);
      else if (node.parent) context.fillStyle = frameColour(profile.frames[node.frame], isDark);
      else context.fillStyle = colour('process', isDark);
      context.fillRect(left, y, inner, ROW_HEIGHT - 1);

      context.globalAlpha = Math.sqrt(context.globalAlpha);
      context.fillStyle = context.strokeStyle = ink;
      const room = Math.floor((inner - 6) / characterWidth);
      if (room >= 3)
        context.fillText(fitName(this.#nameOf(node), room), left + 4, y + 10, inner - 6);
      if (node.parent && (node === this.#cursor || node.id === selected))
        context.strokeRect(left + 0.5, y + 0.5, inner - 1, ROW_HEIGHT - 2);
    }
  }

  /** @param {MouseEvent} event */
  #boxAt({ offsetX, offsetY }) {
    const row = this.#rows[Math.floor((offsetY + this.#scroller.scrollTop) / ROW_HEIGHT)];
    return row?.find(({ x, width }) => offsetX >= x && offsetX < x + width);
  }

  /** @param {CallNode} node */
  #describe(node) {
    const { scene } = this;
    const frame = scene.profile.frames[node.frame];
    const about = frame && [frame.inlined && 'inlined', homeOf(frame), baseName(frame.file)];
    const samples = `${formatCount(node.tally.count)} ${samplesWord(node.tally.count)}`;
    return [
      element('code', {}, frame?.name ?? 'all'),
      element('b', {}, `${costText(scene, node.tally)} · ${samples}`),
      element('small', {}, [...new Set(about)].filter(Boolean).join(' · ')),
    ];
  }

  /** @param {MouseEvent} event */
  #hover(event) {
    const box = this.#boxAt(event);
    const tooltip = this.#tooltip;
    tooltip.hidden = !box;
    this.#canvas.style.cursor = box ? 'pointer' : '';
    if (!box) return;
    tooltip.replaceChildren(...this.#describe(box.node));
    const x = Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 8);
    const below = event.clientY + 18;
    const fitsBelow = below + tooltip.offsetHeight < innerHeight;
    const y = fitsBelow ? below : event.clientY - tooltip.offsetHeight - 10;
    tooltip.style.translate = `${Math.max(0, x)}px ${Math.max(0, y)}px`;
  }

  /** @param {CallNode} node */
  #zoomTo(node) {
    this.scene.update({ zoom: node.path(), selected: node.parent ? [node.id] : [] });
  }

  /**
   * @param {CallNode} from
   * @param {string} key
   */
  #neighbour(from, key) {
    if (key === 'ArrowUp') return from.parent;
    if (key === 'ArrowDown')
      return this.#rows[from.level + 1]?.find((box) => box.node.parent === from)?.node;
    const row = this.#rows[from.level] ?? [];
    return row[row.findIndex((box) => box.node === from) + (key === 'ArrowLeft' ? -1 : 1)]?.node;
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const cursor = this.#cursor;
    if (!cursor || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === 'Enter') {
      this.#zoomTo(cursor);
    } else if (event.key === 'Backspace') {
      this.#zoomTo(this.#zoomed?.parent ?? this.scene.tree.root);
    } else if (event.key.startsWith('Arrow')) {
      const next = (this.#cursor = this.#neighbour(cursor, event.key) ?? cursor);
      this.#reveal(next.level, 2 * ROW_HEIGHT);
      byId('spoken').replaceChildren(...this.#describe(next));
      this.scene.update({ selected: next.parent ? [next.id] : [] }, 'tweak');
    } else {
      return;
    }
    event.preventDefault();
  }
}
