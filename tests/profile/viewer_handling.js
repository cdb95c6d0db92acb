// How pages handle: history, keys, narrow windows and damage. viewer.bats makes the files.
import assert from 'node:assert/strict';
import { choose, open, page, press, text, tooltip } from './page.js';

async function back() {
  await page.evaluate(() => new Promise((resolve) => {
    addEventListener('popstate', () => resolve(), { once: true });
    history.back();
  }));
  return page.evaluate(() => location.hash);
}

export const handlingCases = {
  async 'Back undoes a search and a range picked by keys, each whole, and leaves the theme'() {
    await open('example.html');
    await press('i', '/', 'w', 'a', 'i', 't', 'Enter');
    await page.focus('#track');
    await press('ArrowUp', 'ArrowUp', 't');
    assert.equal(await back(), '#inverted=true&search=wait&theme=dark');
    assert.equal(await back(), '#inverted=true&theme=dark');
    assert.equal(await back(), '#theme=dark');
    assert.equal(await page.getAttribute('html', 'data-theme'), 'dark');
  },

  async 'keys work after a pick in a menu'() {
    await open('example.html');
    await page.focus('#only-process');
    await press('ArrowDown', 'i');
    assert.match(await tooltip(1, 0.01), /^parse 50.0%/);
    await page.dispatchEvent('#only-state', 'pointerdown');
    await page.selectOption('#only-state', 'off CPU');
    await press('ArrowDown');
    assert.equal(await text('#details h2'), 'wait');
  },

  async 'source is a listing with nothing cut, in a panel that can be widened'() {
    await open('source.html');
    await choose('spin');
    await text('#details');
    const lines = await page.locator('.line code').allTextContents();
    const at = lines.indexOf('    while (clock() < CLOCKS_PER_SEC / 3)');
    assert.match(lines[at + 1], /^ {8}for \(volatile .*; i\+\+\) \{$/);
    assert.deepEqual(lines.slice(at + 2, at + 4), ['        }', '}']);
    const panel = page.locator('#details');
    assert.ok(await panel.evaluate((node) => node.scrollWidth <= node.clientWidth));
    const { x, y } = await page.locator('#splitter').boundingBox();
    await page.mouse.move(Math.round(x + 3), Math.round(y + 50));
    await page.mouse.down();
    await page.mouse.move(500, Math.round(y + 50));
    await page.mouse.up();
    assert.equal((await panel.boundingBox()).width, 700);
  },

  async 'names have room in a small window'() {
    await page.setViewportSize({ width: 800, height: 600 });
    for (const file of ['names.html', 'names-diff.html']) {
      await open(file, '#view=functions');
      assert.match(await text('tbody .name'), /table::Index<…>::find_insert_position/);
    }
  },

  async 'a file that was cut short says so'() {
    for (const file of ['cut-in-data.html', 'cut-in-script.html']) {
      await open(file);
      assert.match(await text('#status'), /cut short/);
    }
  },

  async 'a build id is listed with its program'() {
    await open('builds.html');
    const builds = await page.locator('#only-build_id option').allTextContents();
    assert.equal(builds.filter((build) => /^server [0-9a-f]{8}$/.test(build)).length, 2, String(builds));
  },

  async 'the table says what is new and what is gone'() {
    await open('processes.html', '#view=functions');
    assert.equal(await text('td:has(.tag)'), 'newrotate | gonesort | newcron | gonebatch');
  },

  async 'CJK labels stay inside their boxes in the SVG'() {
    await open('wide.svg');
    // Few machines have the fonts, in which each character is as wide as the font is tall.
    const label = await page.locator('#boxes g:last-child text').textContent();
    const width = await page.locator('#boxes g:last-child rect').getAttribute('width');
    assert.match(label, /^处理.*…$/);
    assert.ok(11 * label.length < width, label);
  },
};
