// Shorter names for where the full one does not fit.

const LONG_NAME = 32;
const OPERATOR = /operator\s*(?:\(\)|<=>|<<=?|>>=?|[<>]=?|->\*?)/;
const NAME_TOKEN = new RegExp(`${OPERATOR.source}|->|[<>()]|\\w+|[^]`, 'g');

/**
 * Drops a long C++ or Rust name's return type and parameters, and empties its template arguments.
 * Brackets that start a name or follow a dot or colon are part of it, as in `<module>`.
 * @param {string} name
 */
export function shortName(name) {
  if (name.length <= LONG_NAME) return name;
  let short = '';
  let depth = 0;
  let start = 0;
  let keptDepth = 0;
  let lastSpace = 0;
  const plain = name.replaceAll('(anonymous namespace)::', '').replace(/\[abi:\w+\]/g, '');
  for (const [token] of plain.matchAll(NAME_TOKEN)) {
    const step = token === '<' || token === '(' ? 1 : token === '>' || token === ')' ? -1 : 0;
    if (depth > 0) {
      depth += step;
    } else if (step > 0 && /(?:[^\s.:<(]|operator\W+)$/.test(short)) {
      depth = 1;
      if (token === '<') short += '<…>';
      else start ||= lastSpace;
    } else {
      keptDepth += step;
      if (token === ' ' && !keptDepth && !/\boperator\b/.test(short)) lastSpace = short.length + 1;
      short += token;
    }
  }
  if (depth || keptDepth) return name;
  return short.slice(start).replace(/ (?:const|volatile|&&?)(?=$|::| )/g, '') || name;
}

/**
 * Fits a name into `room` characters, giving up its outer scopes before its end.
 * @param {string} name
 * @param {number} room
 */
export function fitName(name, room) {
  if (name.length <= room) return name;
  if (room < 3) return '';
  const scope = /^(?:[\w.-]+\/|[\w<…>]+::)/;
  let rest = name;
  while (rest.length > room && scope.test(rest)) rest = rest.replace(scope, '');
  return rest.length <= room ? rest : `${rest.slice(0, room - 1)}…`;
}

/** @param {string} path */
export function baseName(path) {
  return path.slice(path.lastIndexOf('/') + 1);
}
