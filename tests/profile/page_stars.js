// Prints the functions whose total the page's code stars, in the comparison on standard input.
import { readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import { Judge } from '../../viewer/change.js';
import { decodePprof } from '../../viewer/pprof.js';
import { SampleSelection } from '../../viewer/selection.js';

const profile = decodePprof(gunzipSync(readFileSync(0)));
const selection = new SampleSelection(profile, new Map(), []);
const judge = new Judge(selection, profile.comparison);
for (const { id, total } of selection.costs())
  if (judge.change(total).isReal) console.log(profile.functions[id].name);
