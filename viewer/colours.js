// What each colour means. src/profile/svg.c has the same hues.

/** @import { Frame } from './profile.js' */
/** @import { Judge } from './change.js' */
/** @import { Tally } from './selection.js' */

/** The legend's word, then hue, saturation and lightness in the light theme. */
export const COLOURS = /** @type {const} */ ({
  program: ['program', 28, 92, 72],
  library: ['library', 48, 80, 70],
  kernel: ['kernel', 208, 70, 76],
  interpreted: ['interpreted', 112, 45, 72],
  jit: ['JIT', 275, 60, 80],
  inlined: ['inlined', 178, 45, 74],
  truncated: ['cut short', 355, 85, 76],
  process: ['process', 220, 10, 82],
  grew: ['grew', 5, 90, 68],
  shrank: ['shrank', 212, 85, 68],
  vanished: ['vanished', 262, 65, 74],
  noise: ['within noise', 220, 6, 86],
  match: ['matched', 315, 85, 74],
});

/**
 * @param {keyof COLOURS} meaning
 * @param {boolean} isDark
 * @param {number} fade towards the background, in points of lightness
 */
export function colour(meaning, isDark, fade = 0) {
  const [, hue, saturation, lightness] = COLOURS[meaning];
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
  const strength = Math.abs(growth) / Math.max(before, after);
  const meaning = after === 0 ? 'vanished' : growth > 0 ? 'grew' : 'shrank';
  return colour(meaning, isDark, Math.round(16 * (1 - Math.sqrt(strength))));
}
