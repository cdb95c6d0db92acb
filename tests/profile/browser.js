// Drives the Chromium on PATH, for the viewer's tests and benchmarks.
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { chromium } from 'playwright-core';

export function launchBrowser() {
  return chromium.launch({
    executablePath: execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim(),
    args: ['--disable-gpu', '--disable-quic', '--enable-unsafe-swiftshader'],
  });
}

// Waits until the viewer has drawn everything.
export function settled(page) {
  return page.waitForSelector('body[aria-busy=false]', { state: 'attached' });
}

// Where speedscope shows a file. As its own command does, this hands the file over in a script.
export function speedscopeUrl(path, content) {
  const script = `${path}.speedscope.js`;
  const [name, data] = [path.split('/').at(-1), content.toString('base64')].map((text) => JSON.stringify(text));
  writeFileSync(script, `speedscope.loadFileFromBase64(${name}, ${data})`);
  const page = new URL('../../node_modules/speedscope/dist/release/index.html', import.meta.url);
  return `${page}#localProfilePath=${pathToFileURL(script).pathname}`;
}
