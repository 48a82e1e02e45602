// Shows the counters of the loaded models, moves them, and shows what each loss policy does when the device goes.
import { adapterName, place } from './device.js';
import { element, formatBytes, make } from './dom.js';
import { problemLine } from './problems.js';
import { destroyDevices, resetRuntime, runtime } from './shared-runtime.js';

/**
 * A part of the page that holds a model.
 * @typedef {object} Holder
 * @property {() => Promise<import('holdfast').RuntimeStats> | undefined} stats
 * @property {() => () => unknown} unload Returns the function that loads the model again.
 * @property {(paused: boolean) => void} pause Tells whether the device is gone until Recover is pressed.
 */

const [policy, destroy, recover, loss] = ['policy', 'destroy', 'recover', 'loss'].map(element);
const problems = problemLine(element('recover-problem'));
const HINT = loss.textContent;

/** @type {Record<string, string>} */
const OUTCOMES = {
  recover: 'The runtime takes a new one, and the models go on where they were.',
  keep: 'The models are kept, and work again after Recover.',
  dispose: 'The runtime has disposed itself and its models. Load a model to start a new one.',
};

/** @param {import('holdfast').RuntimeStats[]} all One for each runtime. */
function describe(all) {
  /** @param {(stats: import('holdfast').RuntimeStats) => number} read */
  const sum = (read) => all.reduce((total, stats) => total + read(stats), 0);
  /** @param {Parameters<typeof sum>[0]} read */
  const count = (read) => sum(read).toLocaleString('en');
  return {
    ...(place.value !== 'cpu' && { Adapter: adapterName ?? 'None' }),
    Memory: formatBytes(sum((stats) => stats.gpuBytes)),
    'Live objects': count((stats) => stats.liveObjects),
    ...(place.value !== 'cpu' && { Dispatches: count((stats) => stats.dispatches) }),
    'Shape cache': `${count(({ shapeCache }) => shapeCache.size)} of ${count(({ shapeCache }) => shapeCache.capacity)}`,
    'Hits, misses': `${count(({ shapeCache }) => shapeCache.hits)}, ${count(({ shapeCache }) => shapeCache.misses)}`,
    Evictions: count(({ shapeCache }) => shapeCache.evictions),
  };
}

/** @param {Holder[]} holders */
async function showStats(holders) {
  // A model may be disposed before it answers.
  const asked = runtime ? [runtime.stats()] : holders.map((holder) => holder.stats()?.catch(() => undefined));
  const all = (await Promise.all(asked)).flatMap((stats) => stats ?? []);
  const rows = all.length > 0 ? Object.entries(describe(all)) : [];
  if (element('stats').textContent !== rows.flat().join('')) {
    element('stats').replaceChildren(...rows.flatMap(([name, text]) => [make('dt', {}, name), make('dd', {}, text)]));
  }
  destroy.disabled = !runtime || !element('lost').hidden;
  setTimeout(showStats, 250, holders);
}

/** @param {Holder[]} holders */
export function startRuntimePanel(holders) {
  /** @param {boolean} paused */
  const pause = (paused) => {
    element('lost').hidden = !paused;
    problems.clear();
    for (const holder of holders) holder.pause(paused);
    if (paused) recover.focus();
  };
  let losses = 0;
  const onLoss = () => {
    losses += 1;
    loss.textContent = `Device lost${losses > 1 ? ` (${losses} times)` : ''}. ${OUTCOMES[policy.value]}`;
    pause(policy.value === 'keep');
    if (policy.value !== 'dispose') return;
    for (const holder of holders) holder.unload();
    resetRuntime(policy.value, onLoss);
  };
  // A model gets its place, and a runtime its policy, when it is made.
  const moveModels = () => {
    const reloads = holders.map((holder) => holder.unload());
    resetRuntime(policy.value, onLoss);
    pause(false);
    [loss.textContent, losses] = [HINT, 0];
    element('loss-controls').hidden = place.value !== 'page';
    element('try-loss').hidden = place.value !== 'worker';
    for (const reload of reloads) reload();
  };
  for (const select of [place, policy]) select.addEventListener('change', moveModels);
  element('try-loss').addEventListener('click', () => {
    place.value = 'page';
    place.dispatchEvent(new Event('change'));
    policy.focus();
  });
  destroy.addEventListener('click', destroyDevices);
  recover.addEventListener('click', async () => {
    try {
      await runtime?.recover();
      loss.textContent = 'Recovered on a new device.';
      pause(false);
    } catch (error) {
      problems.show(error);
    }
  });
  moveModels();
  showStats(holders);
}
