// The line under the title: what is compared or summed, and the profile's notes.

import { byId, element } from './dom.js';
import { formatCount } from './figures.js';

/** @import { Profile } from './profile.js' */
/** @import { Scene } from './scene.js' */

const VALUES_NAMED = 3;
const LONG_FACT = 120;
/** The graph and the timeline show these. */
const EVIDENT_FACETS = ['process', 'thread', 'state', 'build_id', 'foreign_root'];

/**
 * How to show a facet's values. A build id says little without its program.
 * @param {Profile} profile
 * @param {string} facet
 * @returns {(value: string) => string}
 */
export function describeValue({ origins }, facet) {
  if (facet !== 'build_id') return (value) => value;
  const programs = new Map(origins.map(({ facets }) => [facets.get(facet), facets.get('process')]));
  return (value) => `${programs.get(value) ?? ''} ${value.slice(0, 8)}`.trim();
}

/** @param {Scene} scene */
function describeComparison({ judge: { comparison, total } }) {
  if (!comparison) return [];
  const how = comparison === 'share' ? 'compares shares' : 'compares amounts';
  if (!total.before === !total.after) return [how];
  const novelty = total.after ? 'new' : 'gone';
  return [how, `all of this is ${novelty}; percentages are of the whole profile`];
}

/** @param {Scene} scene */
function describeLabels({ selection }) {
  const labels = /** @type {Map<string, Set<string>>} */ (new Map());
  for (const { facets } of new Set(selection.records.map(({ origin }) => origin)))
    for (const [facet, value] of facets)
      if (!EVIDENT_FACETS.includes(facet))
        labels.set(facet, (labels.get(facet) ?? new Set()).add(value));
  // Every recording has one, and it seldom means anything.
  if (labels.get('cgroup')?.size === 1) labels.delete('cgroup');
  return [...labels].sort(([a], [b]) => a.localeCompare(b)).map(([facet, values]) => {
    const more = values.size - VALUES_NAMED;
    const named = [...values].sort().slice(0, VALUES_NAMED).join(', ');
    return `${facet}: ${named}${more > 0 ? ` and ${formatCount(more)} more` : ''}`;
  });
}

/**
 * A long list after a colon stays folded, so that it leaves room for the facts that follow.
 * @param {string} fact
 */
function factElement(fact) {
  const colon = fact.indexOf(': ');
  if (colon < 0 || fact.length < LONG_FACT) return element('span', {}, fact);
  return element('span', {}, fact.slice(0, colon), element('small', {}, fact.slice(colon)));
}

/** @param {Scene} scene */
export function showScope(scene) {
  const facts = [...describeComparison(scene), ...scene.profile.notes, ...describeLabels(scene)];
  byId('scope').hidden = !facts.length;
  byId('scope-facts').replaceChildren(...facts.map(factElement));
}
