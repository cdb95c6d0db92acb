// The palette's colours, for each theme.

import { byId } from './dom.js';

/** @import { Frame } from './profile.js' */
/** @import { Judge } from './change.js' */
/** @import { Tally } from './selection.js' */

/**
 * The rows of src/profile/formats/palette.h, which the command writes into the page.
 * @type {Record<string, [meaning: string, hue: number, saturation: number, lightness: number]>}
 */
export const PALETTE = JSON.parse(byId('palette').textContent ?? '');

/**
 * @param {string} meaning a key of the palette
 * @param {boolean} isDark
 * @param {number} fade towards the background, in points of lightness
 */
export function colour(meaning, isDark, fade = 0) {
  const [, hue, saturation, lightness] = PALETTE[meaning];
  if (!isDark) return `hsl(${hue} ${saturation}% ${lightness + fade}%)`;
  return `hsl(${hue} ${saturation * 0.66}% ${34 + (72 - lightness) / 2 - fade * 0.7}%)`;
}

/**
 * Neighbours of one kind differ a little, by name.
 * @param {Frame} frame
 * @param {boolean} isDark
 */
export function frameColour({ name, kind, inlined }, isDark) {
  const hash = name.length * 7 + name.charCodeAt(name.length >> 1);
  return colour(inlined ? 'inlined' : kind, isDark, (hash % 11) - 5);
}

/**
 * @param {Judge} judge
 * @param {Tally} tally
 * @param {boolean} isDark
 */
export function changeColour(judge, tally, isDark) {
  const { before, after, growth, isReal } = judge.change(tally);
  if (!isReal) return colour('noise', isDark);
  const meaning = after === 0 ? 'vanished' : growth > 0 ? 'grew' : 'shrank';
  // A slight change is paler.
  return colour(meaning, isDark, 16 * (1 - Math.sqrt(Math.abs(growth) / Math.max(after, before))));
}
