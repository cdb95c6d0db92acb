// Drives the page of the fixture `known measures`, which record.bats leaves in the current folder.
import assert from 'node:assert/strict';
import { pathToFileURL } from 'node:url';
import { launchBrowser, settled } from '../profile/browser.js';

const browser = await launchBrowser();
const page = await browser.newPage({ viewport: { width: 1200, height: 700 } });
page.on('pageerror', (error) => assert.fail(error));
await page.goto(`${pathToFileURL('heap.html')}`);
await settled(page);

const chart = page.locator('#levels-canvas');
const key = async () => (await page.innerText('#levels-key')).replace(/\s+/g, ' ');
assert.match(await chart.getAttribute('aria-label'), /^peak 8.00 MiB at /);
assert.match(await key(), /^5.00 MiB hold 3.00 MiB spike 0 grow /);

const { width } = await chart.boundingBox();
await chart.hover({ position: { x: width - 1, y: 50 } });
assert.match(await key(), /^0 hold 0 spike 977 KiB grow /);

await page.selectOption('#measure', 'peak_space');
await page.mouse.move(0, 0);
await page.click('#levels-key button');
await settled(page);
assert.equal(await page.inputValue('#search'), 'hold');
assert.equal(await page.innerText('#matched'), '62.5% matched');
await browser.close();
