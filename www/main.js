import { inspectModel } from 'holdfast';
import { startCachePanel } from './cache-panel.js';
import { attachToChat, chatTab, startChat } from './chat.js';
import { choosePlace } from './device.js';
import { Retriever } from './documents.js';
import { element } from './dom.js';
import { takeDrops } from './drops.js';
import { addToImages, imageTab, startImages } from './images.js';
import { BELONGS, nameOf } from './model-choice.js';
import { ModelPicker } from './model-picker.js';
import { Problem } from './problems.js';
import { startRuntimePanel } from './runtime-panel.js';
import { currentTab, selectTab, startTabs } from './tabs.js';

/** @typedef {import('./model-choice.js').Choice} Choice */

/** @type {{ chatModels: Choice[], imageModels: Choice[], embedder: string }} */
const { chatModels, imageModels, embedder } = await (await fetch('settings.json')).json();

choosePlace();
const pickers = {
  chat: new ModelPicker(element('chat'), chatModels, chatTab),
  images: new ModelPicker(element('images'), imageModels, imageTab),
};
const retriever = new Retriever(embedder);

/**
 * @param {import('./tabs.js').TabName} tab
 * @param {Choice} choice
 */
function open(tab, choice) {
  selectTab(tab);
  pickers[tab].open(choice);
}

/** @param {import('holdfast').CachedModel} model */
async function openCached({ source, hub, revision }) {
  const choice = { name: nameOf(source), source, options: { hub, revision } };
  // A listed image model's own entry has no weights, since its parts have entries of their own.
  const lists = (/** @type {Choice} */ listed) => listed.source === source || listed.options?.transformer === source;
  const listed = imageModels.find(lists);
  if (listed) return open('images', listed);
  const { kind } = await inspectModel(source, choice.options);
  if (kind !== 'language' && kind !== 'image') throw new Problem(BELONGS[kind]);
  return open(kind === 'image' ? 'images' : 'chat', choice);
}

startTabs();
startChat(retriever);
startImages();
startRuntimePanel([pickers.chat, pickers.images, retriever]);
startCachePanel(openCached);
takeDrops({
  onFolder: (folder) => open(currentTab(), { name: folder.name, source: folder }),
  onFiles(files) {
    const gguf = files.find((file) => /\.gguf$/i.test(file.name));
    if (gguf) open('chat', { name: gguf.name, source: files });
    else (currentTab() === 'chat' ? attachToChat : addToImages)(files);
  },
});
// Only a model on this page's own server loads unasked. `npm start` puts that one first.
if (String(chatModels[0]?.source).startsWith('/')) pickers.chat.submit();
