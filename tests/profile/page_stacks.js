// Prints the stacks of the page on standard input, folded, as the page's own code decodes them.
import { readFileSync } from 'node:fs';
import { decodePprof, unwrap } from '../../viewer/pprof.js';

const [, data] = readFileSync(0, 'utf8').match(/id="profile">([^<]*)/);
const { records, stacks, frames } = decodePprof(await unwrap(data));
const names = frames.map(({ name }) => name);
for (const { leaf, root, weight } of records) {
  let line = names[stacks[root]];
  for (let place = root - 1; place >= leaf; place--) line += `;${names[stacks[place]]}`;
  console.log(line, String(weight));
}
