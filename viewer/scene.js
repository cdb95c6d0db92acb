// The profile, the view state, and what is derived from them. Views read from here, and change the
// state only through update().

import { Judge } from './change.js';
import { Search } from './search.js';
import { SampleSelection } from './selection.js';
import { formatState, parseState } from './state.js';
import { CallTree } from './tree.js';

/** @import { Profile } from './profile.js' */
/** @import { State } from './state.js' */

/** Tells our entries in the history from an address that was typed in. */
const OUR_ENTRY = 'unspool';

/** Memoizes one result until its inputs change. */
export class Memo {
  /** @type {unknown[] | undefined} */
  #inputs;
  /** @type {unknown} */
  #result;

  /**
   * @template T
   * @param {unknown[]} inputs
   * @param {() => T} make
   */
  get(inputs, make) {
    if (!this.#inputs?.every((input, i) => input === inputs[i])) this.#result = make();
    this.#inputs = inputs;
    return /** @type {T} */ (this.#result);
  }
}

export class Scene {
  state = parseState(location.hash);
  onChange = () => {};
  #opened;
  /** The keys of the state that the latest tweaks changed. */
  #tweaked = '';
  #memos = {
    profile: new Memo(),
    selection: new Memo(),
    judge: new Memo(),
    tree: new Memo(),
    search: new Memo(),
  };
  #darkScheme = matchMedia('(prefers-color-scheme: dark)');

  /** @param {Profile} profile */
  constructor(profile) {
    this.#opened = profile;
    history.replaceState(OUR_ENTRY, '');
    addEventListener('popstate', (event) => {
      // The theme is a preference, which only a new address overrides.
      const arrived = parseState(location.hash);
      const theme = (event.state !== OUR_ENTRY && arrived.theme) || this.state.theme;
      this.state = { ...arrived, theme };
      history.replaceState(OUR_ENTRY, '', formatState(this.state));
      this.endTweaks();
      this.onChange();
    });
    this.#darkScheme.addEventListener('change', () => this.onChange());
  }

  /**
   * @param {Partial<State>} changes
   * @param {'step' | 'tweak' | 'preference'} size in the browser's history a step has an entry,
   *   tweaks of one thing in a row share one, and a preference has none
   */
  update(changes, size = 'step') {
    const before = formatState(this.state);
    this.state = { ...this.state, ...(changes.zoom && { skip: [] }), ...changes };
    const after = formatState(this.state);
    this.onChange();
    if (after === before) return;
    const tweaked = size === 'tweak' ? Object.keys(changes).join() : '';
    const replaces = size === 'preference' || (tweaked !== '' && tweaked === this.#tweaked);
    history[replaces ? 'replaceState' : 'pushState'](OUR_ENTRY, '', after);
    if (size !== 'preference') this.#tweaked = tweaked;
  }

  /** Gives the next tweak an entry of its own. */
  endTweaks() {
    this.#tweaked = '';
  }

  /**
   * @param {string} facet
   * @param {string | undefined} value
   */
  filter(facet, value) {
    const filters = new Map(this.state.filters);
    if (value === undefined) filters.delete(facet);
    else filters.set(facet, value);
    if (facet === 'process') filters.delete('thread');
    this.update({ filters });
  }

  /** In the chosen measure. */
  get profile() {
    const { measure } = this.state;
    return this.#memos.profile.get([measure], () => this.#opened.showing(measure));
  }

  get isDark() {
    return this.state.theme ? this.state.theme === 'dark' : this.#darkScheme.matches;
  }

  /** Changes when the filters or the measure do. */
  get filterKey() {
    return JSON.stringify([this.state.measure, ...this.state.filters]);
  }

  get selection() {
    const { filters, range } = this.state;
    const make = () => new SampleSelection(this.profile, filters, range);
    return this.#memos.selection.get([this.filterKey, String(range)], make);
  }

  get judge() {
    const { selection, state: { compare } } = this;
    const usual = this.profile.comparison;
    const how = usual && (compare === 'share' || compare === 'absolute' ? compare : usual);
    return this.#memos.judge.get([selection, how], () => new Judge(selection, how));
  }

  get tree() {
    const { selection, judge, state: { inverted } } = this;
    return this.#memos.tree.get([judge, inverted], () => new CallTree(selection, judge, inverted));
  }

  get search() {
    const text = this.state.search;
    const make = () => (text ? new Search(this.profile, text) : undefined);
    return this.#memos.search.get([text], make);
  }

  /** The function that the side panel describes, or -1. */
  get selected() {
    const [id] = this.state.selected;
    return this.profile.functions[id] ? id : -1;
  }

  /** @param {number} id */
  shortName(id) {
    return this.profile.functions[id].shortName;
  }
}
