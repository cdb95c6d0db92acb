// Opens the page's profile, and redraws the views whenever the scene changes.

import { Controls } from './controls.js';
import { Details } from './details.js';
import { byId } from './dom.js';
import { FlameGraph } from './flame.js';
import { LevelChart } from './levels.js';
import { decodePprof, unwrap } from './pprof.js';
import { Scene } from './scene.js';
import { FunctionTable } from './table.js';
import { Timeline } from './timeline.js';

/**
 * Runs `work` once the browser has shown what is drawn so far.
 * @param {() => void} work
 */
function afterPaint(work) {
  requestAnimationFrame(() => setTimeout(work));
}

async function openProfile() {
  const scene = new Scene(decodePprof(await unwrap(byId('profile').textContent ?? '')));
  const controls = new Controls(scene);
  const timeline = new Timeline(scene);
  const levels = new LevelChart(scene);
  const details = new Details(scene);
  const views = { flame: new FlameGraph(scene), functions: new FunctionTable(scene) };
  byId('status').hidden = true;

  scene.onChange = () => {
    document.body.setAttribute('aria-busy', 'true');
    controls.render();
    timeline.render();
    levels.render();
    views[controls.view].render();
    // The panel reads every stack, and the graph should not wait for that.
    afterPaint(() => {
      details.render();
      document.body.setAttribute('aria-busy', 'false');
    });
  };
  scene.onChange();
  byId(controls.view).focus();
  new ResizeObserver(scene.onChange).observe(byId('view'));
}

openProfile().catch((error) => {
  byId('status').hidden = false;
  byId('status').textContent = `This page is damaged, or the browser is too old: ${error}`;
  throw error;
});
