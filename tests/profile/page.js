// One page in the browser that the command line names, and what the viewer's cases do with it.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { launchBrowser, settled } from './browser.js';

const ROW_HEIGHT = 19;
const WINDOW = { width: 1200, height: 700 };

export const isChromium = process.argv[2] === 'chromium';
const browser = await launchBrowser(process.argv[2]);
export const page = await browser.newPage({ viewport: WINDOW });
const faults = [];
page.on('pageerror', (error) => faults.push(error));
page.on('dialog', (dialog) => dialog.type() === 'prompt' ? dialog.accept('write|wait') : faults.push(dialog));
page.on('request', (request) => request.url().startsWith('file:') || faults.push(request.url()));

export async function open(file, fragment = '') {
  await page.goto('about:blank');
  await page.goto(pathToFileURL(file) + fragment);
  if (file.endsWith('.html')) await settled(page);
}

// What an element says once the page has caught up, with single spaces.
export async function text(selector) {
  await settled(page);
  return (await page.locator(selector).allInnerTexts()).join(' | ').replace(/\s+/g, ' ');
}

export const section = (heading) => text(`section:has(> h3:text-is("${heading}")) .row`);

// The point in the flame graph at a level, and a share of the way across.
export async function point(level, across) {
  const { x, y, width } = await page.locator('#flame-canvas').boundingBox();
  return [x + across * width, y + (level + 0.5) * ROW_HEIGHT];
}

export async function tooltip(level, across) {
  await settled(page);
  await page.mouse.move(...(await point(level, across)));
  return text('#tooltip');
}

export function colourAt(level, across) {
  return page.$eval('#flame-canvas', (canvas, [x, y]) =>
    [...canvas.getContext('2d').getImageData(x * canvas.width, y, 1, 1).data], [across, level * ROW_HEIGHT + 2]);
}

export async function press(...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

// Shows a function in the side panel.
export async function choose(name) {
  await page.fill('#search', `^${name}$`);
  await press('Enter', '2', 'ArrowDown');
}

export function check(cases) {
  test('in a browser', async (suite) => {
    for (const [name, run] of Object.entries(cases)) {
      await suite.test(name, async (context) => {
        if (page.viewportSize().width !== WINDOW.width) await page.setViewportSize(WINDOW);
        await run(context);
        assert.deepEqual(faults.splice(0), []);
      });
    }
    await browser.close();
  });
}
