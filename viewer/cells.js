// The pieces that the table, the side panel and the tooltip show a function and its cost with.

import { colour } from './colours.js';
import { element } from './dom.js';
import { formatGrowth, formatShare, formatWeight } from './figures.js';
import { baseName, fitName } from './names.js';

/** @import { Func } from './profile.js' */
/** @import { Scene } from './scene.js' */
/** @import { Tally } from './selection.js' */

const [SWATCH_WIDTH, TAG_WIDTH, CHARACTER_WIDTH] = [15, 44, 7.25];

/**
 * @param {Scene} scene
 * @param {string} meaning
 */
export function swatch(scene, meaning) {
  const mark = element('i', { className: 'swatch' });
  mark.style.background = colour(meaning, scene.isDark);
  return mark;
}

/**
 * @param {Scene} scene
 * @param {number} id
 * @param {number} width that it has, in pixels
 */
export function nameCell(scene, id, width = Infinity) {
  const { name, shortName, kind } = scene.profile.functions[id];
  const mark = scene.profile.comparison ? '' : swatch(scene, kind);
  const tag = noveltyTag(scene, id);
  const room = (width - (mark ? SWATCH_WIDTH : tag ? TAG_WIDTH : 0)) / CHARACTER_WIDTH;
  const fitted = fitName(shortName, Math.floor(room));
  const label = element('span', { className: 'name', title: name }, mark, fitted);
  return element('span', {}, tag, label);
}

/**
 * In a comparison, a word for a function that only one run has.
 * @param {Scene} scene
 * @param {number} id
 */
function noveltyTag({ judge, selection }, id) {
  if (!judge.comparison) return '';
  const { total } = selection.costOf(id);
  if ((total.before && total.after) || !judge.change(total).isReal) return '';
  const word = total.after ? 'new' : 'gone';
  return element('span', { className: `tag ${word}` }, word);
}

/**
 * The script or binary that a function is in.
 * @param {Func} func
 */
export function homeOf({ kind, file, module }) {
  return baseName(kind === 'interpreted' ? file || module : module);
}

/**
 * A share over a bar of that length or, in a comparison, the change.
 * @param {Scene} scene
 * @param {Tally} tally
 */
export function shareCell({ judge }, tally) {
  if (judge.comparison) {
    const { growth, isReal } = judge.change(tally);
    const verdict = isReal ? (growth > 0 ? 'grew' : 'shrank') : 'noise';
    const title = isReal ? '' : 'Sampling noise explains this change';
    return element('span', { className: `share ${verdict}`, title }, formatGrowth(growth));
  }
  const share = judge.width(tally);
  const cell = element('span', { className: 'share' }, formatShare(share));
  cell.style.setProperty('--share', `${100 * share}%`);
  return cell;
}

/**
 * The weight or, in a comparison, what was compared.
 * @param {Scene} scene
 * @param {Tally} tally
 */
export function amountOf({ judge, profile: { unit } }, tally) {
  const after = formatWeight(tally.after, unit);
  if (judge.comparison === '') return after;
  if (judge.comparison === 'absolute') return `${formatWeight(tally.before, unit)} → ${after}`;
  const change = judge.change(tally);
  return `${formatShare(change.before)} → ${formatShare(change.after)}`;
}

/**
 * @param {Scene} scene
 * @param {Tally} tally
 */
export function costText(scene, tally) {
  const { judge } = scene;
  if (!judge.comparison) return `${formatShare(judge.width(tally))} · ${amountOf(scene, tally)}`;
  const { growth, isReal } = judge.change(tally);
  return `${formatGrowth(growth)}${isReal ? '' : ' (within noise)'} · ${amountOf(scene, tally)}`;
}
