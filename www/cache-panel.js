// Lists the models in the browser's storage, to load or to delete.
import { deleteCachedModel, listCachedModels } from 'holdfast';
import { element, formatBytes, make } from './dom.js';
import { problemLine } from './problems.js';

/** @typedef {import('holdfast').CachedModel} CachedModel */

const problems = problemLine(element('cache-problem'));
/** @type {(model: CachedModel) => Promise<unknown>} */
let open;

/**
 * @param {string} verb
 * @param {string} name
 * @param {() => Promise<unknown>} action
 */
function button(verb, name, action) {
  const onclick = () => {
    problems.clear();
    element('cache-title').focus();
    action().catch(problems.show);
  };
  return make('button', { ariaLabel: `${verb} ${name}`, onclick }, verb);
}

/** @param {CachedModel} model */
function row(model) {
  const name = model.source.replace(location.origin, '');
  const size = make(
    'small',
    { className: 'note' },
    `${formatBytes(model.bytes)}${model.complete ? '' : ', unfinished'}`,
  );
  const load = button('Load', name, () => open(model));
  const remove = button('Delete', name, () => deleteCachedModel(model.source, model).then(showCache));
  return make('li', { className: 'row' }, make('span', {}, name), size, load, remove);
}

export async function showCache() {
  try {
    const [models, isKept] = await Promise.all([listCachedModels(), navigator.storage?.persisted()]);
    const total = formatBytes(models.reduce((sum, model) => sum + model.bytes, 0));
    const fate = isKept ? 'The browser keeps them.' : 'The browser may drop them when the disk is full.';
    element('cached').replaceChildren(...models.map(row));
    element('storage').textContent =
      models.length > 0 ? `${total} in all. ${fate}` : 'None yet. A model is downloaded once and kept here.';
  } catch (error) {
    problems.show(error);
  }
}

/** @param {typeof open} onLoad */
export function startCachePanel(onLoad) {
  open = onLoad;
  showCache();
}
