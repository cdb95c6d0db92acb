// Drives the pages that measures.bats leaves in the current folder, beside Go's figures for them.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { formatWeight } from '../../viewer/figures.js';
import { launchBrowser, settled } from './browser.js';

const MEASURES = ['alloc_objects', 'alloc_space', 'inuse_objects', 'inuse_space'];

const browser = await launchBrowser();
const page = await browser.newPage({ viewport: { width: 1200, height: 700 } });
page.on('pageerror', (error) => assert.fail(error));

async function text(selector) {
  await settled(page);
  return (await page.locator(selector).first().innerText()).replace(/\s+/g, ' ');
}

await page.goto(`${pathToFileURL('heap.html')}#view=functions`);
assert.match(await text('#summary'), / inuse_space /);
assert.deepEqual(await page.locator('#measure option').allInnerTexts(), MEASURES);
for (const measure of MEASURES) {
  const rows = readFileSync(`${measure}.top`, 'utf8').trim().split('\n').map((line) => line.split(' '));
  const [[self, , name]] = rows.sort((a, b) => b[0] - a[0]);
  const total = rows.reduce((sum, [own]) => sum + Number(own), 0);
  const unit = measure.endsWith('space') ? 'bytes' : 'count';
  await page.selectOption('#measure', measure);
  assert.ok((await text('#summary')).startsWith(`${formatWeight(total, unit)} ${measure} `));
  assert.match(await text('tbody tr'), RegExp(`^\\S+ ${formatWeight(Number(self), unit)} .* ${name} `));
}
await page.goBack();
assert.match(await text('#summary'), / inuse_objects /);
await page.reload();
await settled(page);
await page.keyboard.press('m');
assert.match(await text('#summary'), / inuse_space /);

await page.goto(`${pathToFileURL('diff.html')}#view=functions&measure=alloc_space`);
assert.match(await text('tbody tr:has(.grew)'), /MiB → .* main.keep /);
await browser.close();
