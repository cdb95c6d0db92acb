// Starts the Chromium on PATH, for the viewer's tests and benchmarks.
import { execFileSync } from 'node:child_process';
import { chromium } from 'playwright-core';

export function launchBrowser() {
  return chromium.launch({
    executablePath: execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim(),
    args: ['--disable-gpu', '--disable-quic'],
  });
}

// Waits until the viewer has drawn everything.
export function settled(page) {
  return page.waitForSelector('body[aria-busy=false]', { state: 'attached' });
}
