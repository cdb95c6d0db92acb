// Shortens names to fit a width.

/** A folder, a C++ scope or a package, but not the `f.` of `f.cold` or `f.part.0`. */
const OUTER_SCOPE =
  /^(?:[\w.-]+\/|[\w<…>]+::(?!<…>$)|[\w$]+\.(?![a-z_]+\.\d|cold$)(?=[^\d\s]\S*$))/;

/** Wider characters beyond these take two code units anyway. */
const WIDE = /[\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff00-\uff60]/g;

/**
 * Fits a name into `room` characters, dropping its outer scopes first. A function with no
 * name loses its file before its address.
 * @param {string} name
 * @param {number} room
 */
function fitCharacters(name, room) {
  if (name.length <= room) return name;
  if (room < 3) return '';
  const address = /\+0x([0-9a-f]+)$/.exec(name);
  if (address && address[0].length >= room) return `…${address[1].slice(1 - room)}`;
  if (address) return `${name.slice(0, room - address[0].length - 1)}…${address[0]}`;
  let [rest, scope] = [name, ''];
  for (let match; rest.length > room && (match = OUTER_SCOPE.exec(rest)); )
    [rest, scope] = [rest.slice(match[0].length), match[0]];
  if (rest.length > room) return `${rest.slice(0, room - 1)}…`;
  // A bare `run` or `new` says little, so spare room goes to the start of its class.
  const end = `…${scope.endsWith('::') ? '::' : scope.at(-1)}${rest}`;
  return room - end.length >= 4 ? scope.slice(0, room - end.length) + end : rest;
}

/**
 * The same for `columns`, of which a CJK character or an emoji takes two.
 * @param {string} name
 * @param {number} columns
 */
export function fitName(name, columns) {
  for (let room = Math.min(columns, name.length); ; room--) {
    const fitted = fitCharacters(name, room).replace(/\p{Surrogate}/gu, '');
    if (!fitted || fitted.length + (fitted.match(WIDE)?.length ?? 0) <= columns) return fitted;
  }
}

/** @param {string} path */
export function baseName(path) {
  return path.slice(path.lastIndexOf('/') + 1);
}
