// Drives the files that viewer.bats leaves in the current folder. example.c has their figures.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { speedscopeUrl } from './browser.js';
import { check, colourAt, isChromium, open, page, point, press, section, text, tooltip } from './page.js';
import { contentCases } from './viewer_content.js';
import { handlingCases } from './viewer_handling.js';

const SERVE = 'app::Server<…>::serve';

const cases = {
  async 'the summary gives the totals, the whole share and what was lost'() {
    await open('example.html');
    assert.equal(await text('#summary'), '1.40 s wall 1,002 samples 1.00 s recorded 99.0% whole stacks 3 lost');
    assert.equal(await section('Why stacks were cut short'), '0.71% no unwind information');
    assert.equal(await section('Where the program blocks'), '28.6% main');
  },

  async 'a function has its own binary, though the program is written first'() {
    await open('example.html');
    assert.equal(await section('Binaries, by self'), '42.9% server | 28.6% libc.so.6 | 14.3% [kernel] | 14.3% [jit]');
  },

  async 'of several functions of one name, the heaviest gives the colour'() {
    const colours = async (file) => {
      await open(file);
      const swatch = await page.locator('section .row .swatch').first().getAttribute('style');
      return [await colourAt(2, 0.5), await colourAt(3, 0.5), swatch];
    };
    assert.deepEqual(await colours('namesakes.html'), await colours('plain.html'));
  },

  async 'names stay text, and long ones are whole on hover'() {
    await open('example.html');
    assert.match(await text('#title'), /^<\/script><img src=x onerror=alert\(1\)>a;b "q" 'r' &amp; ]]> \\ \\xff/);
    assert.match(await tooltip(3, 0.998), /^<\/script><img src=x/);
    assert.equal(await page.locator('img').count(), 0);
    assert.match(await tooltip(3, 0.1), /^void app::Server<std::vector<int> >::serve.* 57.1% · 800 ms/);
  },

  async 'each kind of frame has its own colour and a place in the legend'() {
    await open('example.html');
    assert.equal(await text('#legend'), 'program library kernel interpreted JIT inlined cut short');
    const boxes = [[2, 0.1], [4, 0.5], [5, 0.5], [2, 0.9], [3, 0.9], [4, 0.1], [2, 0.996]];
    const colours = await Promise.all(boxes.map((box) => colourAt(...box)));
    assert.equal(new Set(colours.map(String)).size, boxes.length);
  },

  async 'a click zooms, and the URL and Back keep the view'() {
    await open('example.html');
    await page.mouse.click(...(await point(4, 0.5)));
    assert.match(await tooltip(5, 0.01), /^vfs_write 14.3%/);
    await open('example.html', new URL(page.url()).hash);
    assert.match(await tooltip(5, 0.02), /^vfs_write/);
    await press('Escape');
    assert.match(await tooltip(4, 0.01), /^parse/);
    await page.goBack();
    assert.match(await tooltip(4, 0.02), /^write/);
  },

  async 'the keyboard moves, zooms and inverts'() {
    await open('example.html');
    await press('ArrowDown', 'ArrowDown', 'ArrowDown', 'ArrowRight', 'Enter');
    assert.equal(await text('#details h2'), 'wait');
    assert.match(await tooltip(3, 0.01), /^wait 28.6%/);
    await press('Backspace');
    assert.match(await tooltip(3, 0.02), /serve/);
    await press('i');
    assert.match(await tooltip(1, 0.01), /^parse 42.9%/);
    assert.match(await tooltip(4, 0.01), /^server 42.9%/);
  },

  async 'a search counts each sample once, and survives a bad expression'() {
    await open('example.html');
    await press('/');
    await page.keyboard.type('write|^wait');
    assert.equal(await text('#matched'), '42.9% matched');
    await page.fill('#search', 'serve(Req');
    assert.equal(await text('#matched'), '57.1% matched');
  },

  async 'the table sorts, and shows a function\'s lines, callers and callees'() {
    await open('example.html');
    await press('2');
    assert.equal(await text('tbody tr:first-child'), '42.9% 600 ms 42.9% 600 ms parse server');
    await page.click('th.total button');
    assert.match(await text('tbody .name'), /^main \| app::Server<…>::serve \| parse/);
    await press('ArrowDown', 'ArrowDown');
    assert.equal(await text('#details h2'), SERVE);
    assert.equal(await text('#details h4, .line'), 'server.cc | 42.9% 20 parse(request); | 14.3% 30');
    assert.equal(await section('Callers'), '57.1% main');
    assert.equal(await section('Callees'), '42.9% parse | 14.3% write');
  },

  async 'a range of time takes its samples, and its part of blocked time'() {
    await open('example.html', '#range=300_700');
    assert.equal(await section('Top functions, by self'), '60.0% parse | 20.0% vfs_write | 20.0% wait');
    const { x, y, width } = await page.locator('#track').boundingBox();
    await page.mouse.move(x + 0.95 * width, y + 5);
    await page.mouse.down();
    await page.mouse.move(x + 0.85 * width, y + 5);
    await page.mouse.up();
    assert.equal(await section('Top functions, by self'), '100.0% compiled');
    await page.click('#clear-range');
    assert.match(await text('#summary'), /^1.40 s/);
  },

  async 'filters pick a process, a thread, a state or a label'() {
    await open('example.html');
    await page.selectOption('#only-process', 'python3');
    assert.match(await text('#summary'), /^200 ms .* 95.0% whole/);
    await page.click('#reset');
    await page.click('#lane-names :text("worker 11")');
    assert.match(await text('#summary'), /^800 ms/);
    await open('example.html', '#only.state=off+CPU&only.cgroup=/web');
    assert.match(await text('#summary'), /^400 ms/);
  },

  async 'a comparison greys out noise, and shows what vanished'() {
    await open('diff.html');
    assert.match(await tooltip(2, 0.1), /^steady \+0.30% \(within noise\)/);
    assert.match(await tooltip(2, 0.7), /^slower \+19.7% · 30.0% → 49.7%/);
    assert.match(await tooltip(2, 0.95), /^removed −20.0%/);
    const [[red, , blue], grey] = [await colourAt(2, 0.7), await colourAt(2, 0.1)];
    assert.ok(red > blue + 50 && Math.abs(grey[0] - grey[2]) < 10);
    await press('2');
    assert.equal(await text('tbody .name'), 'slower | removed | steady');
    await press('a');
    assert.match(await text('tbody tr:nth-child(2)'), /^\+50.6% 5,000 → 10,060/);
  },

  async 'an empty profile and a mangled URL still open'() {
    await open('empty.html');
    assert.equal(await text('#summary'), '0 samples');
    await open('example.html', '#zoom=99_x&selected=-4&range=5_1&view=%3C&filters=1&sort=x');
    assert.match(await tooltip(0, 0.5), /^all 100.0%/);
  },

  async 'the SVG zooms and searches'() {
    await open('example.svg');
    const box = page.locator('#boxes g', { hasText: /^wait/ });
    await press('/');
    assert.equal(await page.textContent('#matched'), '42.9% matched');
    await box.click();
    assert.equal(Math.round(await box.locator('rect').getAttribute('width')), 1180);
    assert.equal(await page.locator('#boxes g[display=inline]').count(), 3);
  },

  async 'a search of the SVG and a long menu say that they leave some out'() {
    await open('many.svg');
    await press('/');
    assert.equal(await page.textContent('#matched'), 'at least 99.9% matched');
    await open('many.html');
    assert.equal(await page.locator('#only-process option').last().textContent(), '… and 201 more');
  },

  async 'speedscope opens our folded, pprof and Chrome files'(context) {
    if (!isChromium) return context.skip('speedscope needs WebGL, which headless Firefox lacks');
    for (const [file, name, total] of [
      ['example.folded', 'wait', '400,000 (29%)'],
      ['example.pb.gz', 'wait', '400.00ms (29%)'],
      ['example.json', 'vfs_write', '200.00ms (25%)'],
    ]) {
      await page.goto('about:blank');
      await page.goto(`${speedscopeUrl(resolve(file), readFileSync(file))}&view=sandwich`);
      const row = await page.locator('tr', { hasText: name }).innerText();
      assert.ok(row.includes(total), row);
    }
  },

  // Last, so that its resizing cannot redraw another case's page.
  async 'themes follow the system and the key, and a narrow window does not overflow'() {
    const paper = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    // This driver cannot change the system's theme in Firefox.
    if (isChromium) await page.emulateMedia({ colorScheme: 'dark' });
    await page.setViewportSize({ width: 380, height: 700 });
    await open('example.html', isChromium ? '' : '#theme=dark');
    assert.equal(await paper(), 'rgb(20, 23, 27)');
    await press('t');
    assert.equal(await paper(), 'rgb(255, 255, 255)');
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380);
  },
};

check({ ...contentCases, ...handlingCases, ...cases });
