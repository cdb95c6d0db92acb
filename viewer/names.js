// Shortens names to fit a width.

/** A folder, a C++ scope or a package, but not the `f.` of `f.cold` or `f.part.0`. */
const OUTER_SCOPE =
  /^(?:[\w.-]+\/|[\w<…>]+::(?!<…>$)|[\w$]+\.(?![a-z_]+\.\d|cold$)(?=[^\d\s]\S*$))/;

/**
 * Fits a name into `room` characters, dropping its outer scopes first. A function with no
 * name loses its file before its address.
 * @param {string} name
 * @param {number} room
 */
export function fitName(name, room) {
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

/** @param {string} path */
export function baseName(path) {
  return path.slice(path.lastIndexOf('/') + 1);
}
