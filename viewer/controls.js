// Everything around the views: the summary, the toolbar, the legend and the keys.

import { amountOf, swatch } from './cells.js';
import { PALETTE } from './colours.js';
import { byId, element } from './dom.js';
import { formatCount, formatMs, formatShare, formatWeight, samplesWord } from './figures.js';
import { Memo } from './scene.js';
import { describeValue, showScope } from './scope.js';
import { passes } from './selection.js';

/** @import { Scene } from './scene.js' */

const MOST_CHOICES = 1000;

export class Controls {
  #searchBox = /** @type {HTMLInputElement} */ (byId('search'));
  #measureMenu = /** @type {HTMLSelectElement} */ (byId('measure'));
  #isPointing = false;
  #memos = { summary: new Memo(), filters: new Memo(), legend: new Memo(), matched: new Memo() };

  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
    const { title, startMs, measures } = scene.profile;
    document.title = title ? `${title} · unspool` : 'unspool';
    byId('title').textContent = byId('title').title = title || 'Profile';
    const zone = /** @type {const} */ ({ timeZoneName: 'short' });
    byId('started').textContent = startMs ? new Date(startMs).toLocaleString([], zone) : '';
    byId('absolute').hidden = !scene.profile.comparison;
    const menu = this.#measureMenu;
    menu.hidden = measures.length < 2;
    for (const { name } of measures) menu.add(new Option(name, name));
    menu.onchange = () => scene.update({ measure: menu.value });

    const actions = this.#actions();
    for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
    // The arrow keys belong to the view, unless they are what the toolbar is being worked with.
    byId('toolbar').addEventListener('pointerdown', () => (this.#isPointing = true));
    byId('toolbar').addEventListener('click', ({ target, detail }) => {
      if (detail && target instanceof HTMLButtonElement) byId(this.view).focus();
    });
    byId('toolbar').addEventListener('change', ({ target }) => {
      if (this.#isPointing && target instanceof HTMLSelectElement) byId(this.view).focus();
    });
    this.#searchBox.onblur = () => scene.endTweaks();
    this.#searchBox.oninput = () => scene.update({ search: this.#searchBox.value }, 'tweak');
    addEventListener('keydown', (event) => this.#onKey(event));
  }

  /** By the id of their button. */
  #actions() {
    const { scene } = this;
    /** @param {string} view */
    const show = (view) => () => {
      scene.update({ view });
      byId(view).focus();
    };
    return {
      'show-flame': show('flame'),
      'show-functions': show('functions'),
      invert: () => scene.update({ view: 'flame', inverted: !scene.state.inverted, zoom: [] }),
      absolute: () =>
        scene.update({ compare: scene.judge.comparison === 'share' ? 'absolute' : 'share' }),
      reset: () =>
        scene.update({ zoom: [], selected: [], range: [], search: '', filters: new Map() }),
      'clear-range': () => scene.update({ range: [] }),
      theme: () => scene.update({ theme: scene.isDark ? 'light' : 'dark' }, 'preference'),
      'show-keys': () => /** @type {HTMLDialogElement} */ (byId('keys')).showModal(),
    };
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const { key, target } = event;
    const isFind = key === 'f' && (event.ctrlKey || event.metaKey);
    this.#isPointing = false;
    if (document.querySelector('dialog[open]')) return;
    if (target === this.#searchBox && !isFind) {
      if (key === 'Escape') this.scene.update({ search: '' }, 'tweak');
      if (key === 'Escape' || key === 'Enter') byId(this.view).focus();
    } else if (key === '/' || isFind) {
      event.preventDefault();
      this.#searchBox.focus();
      this.#searchBox.select();
    } else if (key === 'Escape') {
      this.#stepBack();
    } else if (!event.ctrlKey && !event.metaKey && !event.altKey) {
      const buttons = [...document.querySelectorAll('button')];
      const button = buttons.find(({ dataset, hidden }) => dataset.key === key && !hidden);
      // A menu that has the focus would jump to the entry with that letter.
      if (button || key === 'm') event.preventDefault();
      if (key === 'm') this.#nextMeasure();
      button?.click();
    }
  }

  #nextMeasure() {
    const { options, selectedIndex, length } = this.#measureMenu;
    if (length > 1) this.scene.update({ measure: options[(selectedIndex + 1) % length].value });
  }

  #stepBack() {
    const { zoom, skip, selected, search } = this.scene.state;
    if (zoom.length || skip.length || selected.length)
      this.scene.update({ zoom: [], selected: [] });
    else this.scene.update(search ? { search: '' } : { range: [] });
  }

  /** The id of the view that is showing. */
  get view() {
    return this.scene.state.view === 'functions' ? 'functions' : 'flame';
  }

  render() {
    const { state, judge, search, isDark, filterKey } = this.scene;
    const memos = this.#memos;
    document.documentElement.dataset.theme = isDark ? 'dark' : 'light';
    document.body.classList.toggle('comparison', judge.comparison !== '');
    for (const view of ['flame', 'functions']) {
      byId(view).hidden = view !== this.view;
      byId(`show-${view}`).setAttribute('aria-pressed', String(view === this.view));
    }
    this.#measureMenu.value = this.scene.profile.measure;
    byId('invert').setAttribute('aria-pressed', String(state.inverted));
    byId('absolute').setAttribute('aria-pressed', String(judge.comparison === 'absolute'));
    const { zoom, skip, range, filters } = state;
    const narrowed = zoom.length + skip.length + range.length + filters.size;
    byId('reset').toggleAttribute('disabled', !narrowed && !state.search);
    byId('clear-range').hidden = !state.range.length;
    byId('clear-range').textContent = `${state.range.map(formatMs).join(' – ')} ×`;
    if (this.#searchBox.value !== state.search) this.#searchBox.value = state.search;
    memos.summary.get([judge], () => {
      this.#showSummary();
      showScope(this.scene);
    });
    memos.filters.get([filterKey], () => this.#showFilters());
    memos.legend.get([isDark], () => this.#showLegend());
    memos.matched.get([search, judge], () => this.#showMatched());
  }

  #showSummary() {
    const { selection, profile } = this.scene;
    const { total } = selection;
    /** @type {(figure: string, words: string, className?: string) => HTMLElement} */
    const fact = (figure, words, className = '') =>
      element('span', { className }, element('b', {}, figure), ` ${words}`);
    const weights = profile.comparison ? [total.before, total.after] : [total.after];
    const weight = weights.map((side) => formatWeight(side, profile.unit)).join(' → ');
    const facts = [fact(weight, profile.measure)];
    if (profile.measure !== 'samples')
      facts.push(fact(formatCount(total.count), samplesWord(total.count)));
    if (profile.durationMs) facts.push(fact(formatMs(profile.durationMs), 'recorded'));
    if (profile.endsKnown && total.count) {
      // Rounded down, so that 100% means all.
      const whole = selection.sum((record) => !record.origin.cutReason).count / total.count;
      const figure = formatShare(Math.floor(whole * 1000) / 1000);
      facts.push(fact(figure, 'whole stacks', whole >= 0.99 ? 'badge good' : 'badge bad'));
    }
    if (profile.lost) facts.push(fact(formatCount(profile.lost), 'lost', 'badge bad'));
    byId('summary').replaceChildren(...facts);
  }

  /**
   * The values of a facet that the other filters leave, the heaviest first.
   * @param {string} facet
   * @param {Map<import('./profile.js').Origin, number>} weights
   */
  #choices(facet, weights) {
    const ignored = facet === 'process' ? [facet, 'thread'] : [facet];
    const others = [...this.scene.state.filters].filter(([key]) => !ignored.includes(key));
    const choices = /** @type {Map<string, number>} */ (new Map());
    for (const [origin, weight] of weights) {
      const value = origin.facets.get(facet);
      if (value && passes(origin, others)) choices.set(value, (choices.get(value) ?? 0) + weight);
    }
    return [...choices].sort((a, b) => b[1] - a[1]).map(([value]) => value);
  }

  #showFilters() {
    const { scene, scene: { profile, state } } = this;
    const weights = new Map(profile.origins.map((origin) => [origin, 0]));
    for (const { origin, weight } of profile.records)
      weights.set(origin, (weights.get(origin) ?? 0) + weight);
    const focused = document.activeElement?.id;
    const facets = new Set(profile.origins.flatMap((origin) => [...origin.facets.keys()]));
    /** @type {HTMLElement[]} */
    const menus = [];
    for (const facet of facets) {
      const chosen = state.filters.get(facet);
      const values = this.#choices(facet, weights);
      const leftOut = values.splice(MOST_CHOICES).length;
      if (values.length < 2 && chosen === undefined) continue;
      if (chosen !== undefined && !values.includes(chosen)) values.push(chosen);
      const menu = document.createElement('select');
      menu.add(new Option(`Every ${facet}`, ''));
      const describe = describeValue(profile, facet);
      for (const value of values)
        menu.add(new Option(describe(value), value, false, value === chosen));
      const more = `… and ${formatCount(leftOut)} more`;
      if (leftOut) menu.append(element('option', { disabled: true }, more));
      Object.assign(menu, { id: `only-${facet}`, ariaLabel: facet });
      menu.classList.toggle('set', chosen !== undefined);
      menu.onchange = () => scene.filter(facet, menu.value || undefined);
      menus.push(menu);
    }
    byId('filters').replaceChildren(...menus);
    menus.find((menu) => menu.id === focused)?.focus();
  }

  #showLegend() {
    const { scene, scene: { profile } } = this;
    const meanings = profile.comparison
      ? ['grew', 'shrank', 'vanished', 'noise']
      : ['program', 'library', 'kernel', 'interpreted', 'jit', 'inlined', 'truncated'];
    const used = new Set();
    for (const { kind, inlined } of profile.frames) used.add(inlined ? 'inlined' : kind);
    if (!profile.origins.some((origin) => origin.cutReason)) used.delete('truncated');
    const entries = meanings
      .filter((meaning) => profile.comparison || used.has(meaning))
      .map((meaning) => element('span', {}, swatch(scene, meaning), PALETTE[meaning][0]));
    if (profile.comparison) entries.push(element('span', {}, 'A box is as wide as both runs.'));
    byId('legend').replaceChildren(...entries);
    byId('lane-legend').hidden = !profile.origins.some((origin) => origin.offCpu);
  }

  #showMatched() {
    const { scene, scene: { search, selection, judge } } = this;
    let text = '';
    if (search) {
      const tally = selection.sum((record) => search.records[record.index]);
      const share = judge.comparison ? amountOf(scene, tally) : formatShare(judge.width(tally));
      text = tally.after + tally.before ? `${share} matched` : 'no match';
    }
    byId('matched').textContent = text;
  }
}
