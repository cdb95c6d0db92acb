// The view state. It is kept in the URL's fragment, so a link shows the same
// view and the browser's Back button undoes a step.

const DEFAULT_STATE = {
  view: 'flame',
  /** Empty for the profile's default. */
  measure: '',
  inverted: false,
  search: '',
  /** @type {number[]} the functions that lead to the box that fills the width */
  zoom: [],
  /** @type {number[]} how many of that box's widest callees are out of sight, if any */
  skip: [],
  /** @type {number[]} the one that the side panel describes, if any */
  selected: [],
  /** @type {number[]} from and to, in milliseconds */
  range: [],
  /** @type {Map<string, string>} */
  filters: new Map(),
  sort: 'self',
  reversed: false,
  compare: '',
  theme: '',
};

/** @typedef {typeof DEFAULT_STATE} State */

const FILTER_PREFIX = 'only.';

/**
 * @param {string} fragment
 * @returns {State}
 */
export function parseState(fragment) {
  const state = { ...DEFAULT_STATE, filters: new Map() };
  for (const [key, text] of new URLSearchParams(fragment.slice(1))) {
    const usual = Reflect.get(DEFAULT_STATE, key);
    if (key.startsWith(FILTER_PREFIX)) state.filters.set(key.slice(FILTER_PREFIX.length), text);
    else if (typeof usual === 'string') Reflect.set(state, key, text);
    else if (typeof usual === 'boolean') Reflect.set(state, key, text === 'true');
    else if (Array.isArray(usual))
      Reflect.set(state, key, text.split('_').map(Number).filter(Number.isFinite));
  }
  if (!(state.range[0] < state.range[1])) state.range = [];
  return state;
}

/** @param {State} state */
export function formatState({ filters, ...rest }) {
  const parameters = new URLSearchParams();
  for (const [key, value] of Object.entries(rest))
    if (String(value) !== String(Reflect.get(DEFAULT_STATE, key)))
      parameters.set(key, Array.isArray(value) ? value.join('_') : String(value));
  for (const [facet, value] of filters) parameters.set(FILTER_PREFIX + facet, value);
  return `#${parameters}`;
}
