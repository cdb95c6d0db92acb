// Drives the browsers on PATH, for the viewer's tests and benchmarks.
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import playwright from 'playwright-core';

// `command` is chromium or firefox-esr.
export function launchBrowser(command = 'chromium') {
  const executablePath = execFileSync('sh', ['-c', 'command -v "$0"', command], { encoding: 'utf8' }).trim();
  // playwright.firefox needs a patched build. This one speaks WebDriver BiDi, which any build does.
  if (command !== 'chromium') return playwright._bidiFirefox.launch({ executablePath });
  const args = ['--disable-gpu', '--disable-quic', '--enable-unsafe-swiftshader'];
  return playwright.chromium.launch({ executablePath, args });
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
