// The line under the title: what is compared or summed, and the profile's notes.

import { byId, element } from './dom.js';
import { formatCount } from './figures.js';

/** @import { Profile } from './profile.js' */
/** @import { Scene } from './scene.js' */

const VALUES_NAMED = 3;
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
  return [...labels].sort(([a], [b]) => a.localeCompare(b)).map(([facet, values]) => {
    const more = values.size - VALUES_NAMED;
    const named = [...values].sort().slice(0, VALUES_NAMED).join(', ');
    return `${facet}: ${named}${more > 0 ? ` and ${formatCount(more)} more` : ''}`;
  });
}

/** @param {Scene} scene */
export function showScope(scene) {
  const facts = [...describeComparison(scene), ...scene.profile.notes, ...describeLabels(scene)];
  byId('scope').hidden = !facts.length;
  byId('scope-facts').replaceChildren(...facts.map((fact) => element('span', {}, fact)));
}
