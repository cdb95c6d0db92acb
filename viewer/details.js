// The side panel: one function's lines, callers and callees, or else where to start looking.

import { amountOf, costText, nameCell, shareCell } from './cells.js';
import { byId, element } from './dom.js';
import { baseName } from './names.js';
import { Memo } from './scene.js';
import { tallyOf } from './selection.js';

/** @import { Profile, SampleRecord } from './profile.js' */
/** @import { Scene } from './scene.js' */
/** @import { Tally } from './selection.js' */

const LISTED_AT_FIRST = 10;
/** In pixels: a row's margins and its share. */
const ROW_TRIMMINGS = 99;
const C_LIBRARY = /\/(?:libc|libpthread|libstdc\+\+|libc\+\+|ld)[-.][^/]*$|^\[vdso]$/;
const NO_BINARY = ['kernel', 'interpreted', 'jit'];

/**
 * Every wait goes through the C library to the scheduler, so what matters is who called that.
 * @param {Profile} profile
 * @param {SampleRecord} record
 */
function waiterOf(profile, record) {
  let place = record.leaf;
  for (; place < record.root; place++) {
    const { kind, inlined, module } = profile.frames[profile.stacks[place]];
    if (kind !== 'kernel' && !inlined && !C_LIBRARY.test(module)) break;
  }
  return profile.functionAt(place);
}

export class Details {
  #panel = byId('details');
  #built = new Memo();

  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
  }

  render() {
    const { judge, selected, isDark } = this.scene;
    this.#built.get([judge, selected, isDark, this.#panel.offsetWidth], () => {
      const hadFocus = this.#panel.contains(document.activeElement);
      this.#panel.replaceChildren(...(selected < 0 ? this.#overview() : this.#function(selected)));
      this.#panel.scrollTop = 0;
      if (hadFocus) this.#panel.focus();
    });
  }

  /**
   * The largest first, with a button for more.
   * @template K
   * @param {string} heading
   * @param {Iterable<[K, Tally]>} tallies
   * @param {(key: K, share: HTMLElement) => HTMLElement} makeRow
   */
  #list(heading, tallies, makeRow) {
    const { scene, scene: { judge } } = this;
    const entries = [...tallies].map(([key, tally]) => ({ key, tally, rank: judge.rank(tally) }));
    entries.sort((a, b) => b.rank - a.rank);
    const more = element('button', { className: 'more', onclick: () => addRows(100) });
    /** @param {number} count */
    const addRows = (count) => {
      for (const { key, tally } of entries.splice(0, count)) {
        const share = shareCell(scene, tally);
        share.title = amountOf(scene, tally);
        more.before(makeRow(key, share));
      }
      more.textContent = `${entries.length} more`;
      more.hidden = entries.length === 0;
    };
    const title = element('h3', {}, heading);
    const section = element('section', { hidden: !entries.length }, title, more);
    addRows(LISTED_AT_FIRST);
    return section;
  }

  /**
   * @param {string} heading
   * @param {Iterable<[number, Tally]>} tallies
   */
  #functionList(heading, tallies) {
    const { scene } = this;
    const width = this.#panel.clientWidth - ROW_TRIMMINGS;
    return this.#list(heading, tallies, (id, share) => {
      const onclick = () => scene.update({ selected: [id] });
      return element('button', { className: 'row', onclick }, share, nameCell(scene, id, width));
    });
  }

  #overview() {
    const { selection, profile } = this.scene;
    const reasons = /** @type {Map<string, Tally>} */ (new Map());
    const modules = /** @type {Map<string, Tally>} */ (new Map());
    const waiters = /** @type {Map<number, Tally>} */ (new Map());
    for (const record of selection.records) {
      const { cutReason, offCpu } = record.origin;
      const leaf = profile.frames[profile.stacks[record.leaf]];
      const module = leaf.module || (NO_BINARY.includes(leaf.kind) ? `[${leaf.kind}]` : '');
      if (cutReason) tallyOf(reasons, cutReason).add(selection, record);
      if (offCpu) tallyOf(waiters, waiterOf(profile, record)).add(selection, record);
      if (module) tallyOf(modules, module).add(selection, record);
    }
    const busy = selection.costs().filter(({ self }) => self.count || self.after || self.before);
    /** @type {(text: string, title: string, share: HTMLElement) => HTMLElement} */
    const row = (text, title, share) =>
      element('div', { className: 'row', title }, share, element('span', {}, text));
    const notes = profile.notes.map((note) => element('p', {}, note));
    return [
      this.#functionList('Where the program blocks', waiters),
      this.#functionList(
        profile.comparison ? 'Largest changes, by self' : 'Top functions, by self',
        busy.map(({ id, self }) => [id, self]),
      ),
      this.#list('Binaries, by self', modules, (path, share) => row(baseName(path), path, share)),
      this.#list('Why stacks were cut short', reasons, (why, share) => row(why, why, share)),
      element('section', { hidden: !notes.length }, element('h3', {}, 'Notes'), ...notes),
    ];
  }

  /**
   * @param {number} frame
   * @param {HTMLElement} share
   */
  #lineRow(frame, share) {
    const { frames, source } = this.scene.profile;
    const place = `${frames[frame].file}:${frames[frame].line}`;
    const text = source.get(place);
    const row = element('span', {}, baseName(place), text ? element('code', {}, text) : '');
    return element('div', { className: 'row', title: `${place}\n${text ?? ''}` }, share, row);
  }

  /** @param {number} id */
  #function(id) {
    const { scene } = this;
    const { name, module, file } = scene.profile.functions[id];
    const { self, total, callers, callees, lines } = scene.selection.surroundings(id);
    const facts = [
      ['Total', costText(scene, total)],
      ['Self', costText(scene, self)],
      ['Name', name === scene.shortName(id) ? '' : name],
      ['File', file],
      ['Binary', module],
    ].filter(([, text]) => text);
    const onclick = () => scene.update({ selected: [] });
    const close = element('button', { onclick, ariaLabel: 'Close', title: 'Close' }, '×');
    const terms = facts.flatMap(([key, text]) => [element('dt', {}, key), element('dd', {}, text)]);
    return [
      element('header', {}, element('h2', {}, nameCell(scene, id)), close),
      element('dl', {}, ...terms),
      this.#list('Lines', lines, (frame, share) => this.#lineRow(frame, share)),
      this.#functionList('Callers', callers),
      this.#functionList('Callees', callees),
    ];
  }
}
