import { loadImageModel, loadLanguageModel } from 'holdfast';
import { explainAdapter } from './adapter-notice.js';
import { showCache } from './cache-panel.js';
import { setChatModel, startChat } from './chat.js';
import { element } from './dom.js';
import { setImageModel, startImages } from './images.js';
import { ModelPicker } from './model-picker.js';
import { startRuntimePanel } from './runtime-panel.js';
import { useRuntime } from './shared-runtime.js';
import { startTabs } from './tabs.js';

// `npm start` puts the model that it serves first.
const { chatModels, imageModels } = await (await fetch('settings.json')).json();

const backend = element('backend');
backend.value = (await explainAdapter()) ? 'webgpu' : 'cpu';

/** A model on the CPU has a runtime of its own. */
async function loadChatModel(source, options) {
  const place = backend.value === 'cpu' ? { backend: /** @type {const} */ ('cpu') } : { runtime: await useRuntime() };
  return loadLanguageModel(source, { ...options, ...place });
}

const chat = new ModelPicker(element('chat'), { presets: chatModels, load: loadChatModel, onModel: setChatModel });
backend.addEventListener('change', () => chat.unload()());
const images = new ModelPicker(element('images'), {
  presets: imageModels,
  load: async (source, options) => loadImageModel(source, { ...options, runtime: await useRuntime() }),
  onModel: setImageModel,
  askFirst: true,
});

startTabs();
startChat();
startImages();
startRuntimePanel([chat, images]);
showCache();
// Only a model on this page's own server loads unasked.
if (chatModels[0].source.startsWith('/')) chat.submit();
