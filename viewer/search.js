// Which functions a search finds, and which stacks have them.

/** @import { Profile } from './profile.js' */

/**
 * Ignores case unless the text has capitals. What is not a valid expression is taken literally,
 * and so is a whole name, since C++ names are full of brackets and stars.
 * @param {string} text
 * @returns {(name: string) => boolean}
 */
export function matcherFor(text) {
  try {
    const regex = new RegExp(text, /[A-Z]/.test(text.replace(/\\./g, '')) ? '' : 'i');
    return (name) => regex.test(name) || name === text;
  } catch {
    return (name) => name.includes(text);
  }
}

export class Search {
  /**
   * @param {Profile} profile
   * @param {string} text
   */
  constructor(profile, text) {
    const matches = matcherFor(text);
    /** By function. */
    this.functions = Uint8Array.from(profile.functions, ({ name }) => Number(matches(name)));
    /** By record. */
    this.records = Uint8Array.from(profile.records, (record) => {
      for (let place = record.leaf; place <= record.root; place++)
        if (this.functions[profile.functionAt(place)]) return 1;
      return 0;
    });
  }
}
