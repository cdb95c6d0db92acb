// Which functions a search finds, and which stacks have them.

/** @import { Profile } from './profile.js' */

/** @param {string} text */
const literally = (text) => text.replace(/[$()*+.?[\\\]^{|}]/g, '\\$&');

/**
 * Which of the functions a search finds, by their full or short names. C++ names are full of
 * brackets and stars, so text that occurs in a name is taken literally, and "…" in it stands for
 * what the page left out. Other text is a regular expression. Case counts if it has capitals.
 * @param {string} text
 * @param {{name: string, shortName: string}[]} functions
 */
export function findNames(text, functions) {
  const copied = text.trim() || text;
  const patterns = [
    literally(copied),
    copied.includes('…') && literally(copied.replace(/^…|…$/g, '')).replaceAll('…', '.*'),
    // An empty group or class is of no use in an expression, and is common in a name.
    text.replace(/\\.|\(\)|\[]/g, (found) => (found[0] === '\\' ? found : literally(found))),
  ];
  const flags = /[A-Z]/.test(text.replace(/\\./g, '')) ? '' : 'i';
  const found = new Uint8Array(functions.length);
  for (const pattern of patterns) {
    if (!pattern || found.includes(1)) continue;
    try {
      const regex = new RegExp(pattern, flags);
      functions.forEach(({ name, shortName }, id) => {
        found[id] = Number(regex.test(name) || (shortName !== name && regex.test(shortName)));
      });
    } catch {
      // Half-typed expressions are not valid, and find nothing.
    }
  }
  return found;
}

export class Search {
  /**
   * @param {Profile} profile
   * @param {string} text
   */
  constructor(profile, text) {
    /** By function. */
    this.functions = findNames(text, profile.functions);
    /** By record. */
    this.records = Uint8Array.from(profile.records, (record) => {
      for (let place = record.leaf; place <= record.root; place++)
        if (this.functions[profile.functionAt(place)]) return 1;
      return 0;
    });
  }
}
