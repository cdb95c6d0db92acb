// Usage: node page_times.js PAGE.html PROFILE.pb.gz
// Prints, in milliseconds: when our page has drawn its graph, its median and slowest zoom, and when
// speedscope has drawn the same profile.
import { readFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { launchBrowser, settled, speedscopeUrl } from '../../tests/profile/browser.js';

// Both draw their boxes' names on a 2D canvas, so the first name marks the first graph.
function watchForFirstName() {
  const { fillText } = CanvasRenderingContext2D.prototype;
  window.firstDrawn = new Promise((resolve) => {
    CanvasRenderingContext2D.prototype.fillText = function (...parameters) {
      if (/server/.test(parameters[0])) {
        CanvasRenderingContext2D.prototype.fillText = fillText;
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
      }
      fillText.apply(this, parameters);
    };
  });
}

// Clicks boxes that have not been opened before, and waits each time for their pixels.
async function timeZooms() {
  const canvas = document.getElementById('flame-canvas');
  const { left, top, width } = canvas.getBoundingClientRect();
  const idle = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve, 20)));
  const times = [];
  for (let i = 0; i < 20; i++) {
    const place = { clientX: left + (width * (i + 0.5)) / 25, clientY: top + 19 * (3 + (i % 10)) + 5 };
    const start = performance.now();
    canvas.dispatchEvent(new MouseEvent('click', place));
    canvas.getContext('2d').getImageData(0, 0, 1, 1);
    if (location.hash.includes('zoom')) times.push(performance.now() - start);
    await idle();
    dispatchEvent(new KeyboardEvent('keydown', { key: 'Escape' }));
    await idle();
  }
  times.sort((a, b) => a - b);
  return [times[times.length >> 1], times.at(-1)];
}

const [html, pprof] = process.argv.slice(2);
const browser = await launchBrowser();

async function open(url) {
  const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
  await page.addInitScript(watchForFirstName);
  await page.goto(url, { waitUntil: 'commit' });
  const drawn = await page.waitForFunction(() => window.firstDrawn, null, { timeout: 120000 });
  return { page, drawnMs: await drawn.jsonValue() };
}

const ours = await open(pathToFileURL(html).href);
await settled(ours.page);
const zooms = await ours.page.evaluate(timeZooms);
await ours.page.close();
const peer = await open(speedscopeUrl(pprof, readFileSync(pprof)));
console.log(ours.drawnMs, ...zooms, peer.drawnMs);
await browser.close();
