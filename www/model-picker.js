// Chooses a model from a list, the hub, a URL or a local folder, and loads it with progress.
import { inspectModel } from 'holdfast';
import { showCache } from './cache-panel.js';
import { element, errorLine, formatBytes, make, onSubmit, secondsSince, swapButtons } from './dom.js';

const OTHER = 'other';
const FOLDER = 'folder';

function describeNeeds({ downloadBytes, gpuBytes, cached }, isLocal) {
  const download = cached || isLocal ? 'Nothing to download' : `This downloads ${formatBytes(downloadBytes)}`;
  return `${download}. The weights take ${formatBytes(gpuBytes)} of GPU memory, and running the model takes more.`;
}

export class ModelPicker {
  #form = element('picker').content.firstElementChild.cloneNode(true);
  #fields = this.#form.elements;
  #progress = this.#form.querySelector('progress');
  #status = this.#form.querySelector('[role=status]');
  #folderOption = make('option', { value: FOLDER });
  #options;
  #errors;
  #files = [];
  #model;
  /** The source of the model that is loaded or loading. */
  #source;
  /** Whether the chosen model's needs have been shown. */
  #informed = false;
  /** Cancels the work that is under way, if there is any. */
  #working;

  /**
   * Puts a picker at the top of `section`. `onModel` is told of each new model, and gets undefined just before one is
   * disposed. With `askFirst`, the first press only states the download and the memory that the model needs.
   */
  constructor(section, { presets, load, onModel, askFirst = false }) {
    this.#options = { load, onModel, askFirst };
    this.#errors = errorLine(section);
    const { preset, source, browse, folder, cancel } = this.#fields;
    preset.append(...presets.map(({ name, source }) => make('option', { value: source }, name)));
    preset.append(make('option', { value: OTHER }, 'Another model…'));
    for (const field of [preset, source]) field.addEventListener('input', () => this.#choiceChanged());
    browse.addEventListener('click', () => folder.click());
    folder.addEventListener('change', () => this.#chooseFolder());
    cancel.addEventListener('click', () => this.#working?.abort());
    onSubmit(this.#form, () => this.submit());
    section.prepend(this.#form);
    this.#choiceChanged();
  }

  submit() {
    if (this.#working) return;
    const { preset, source } = this.#fields;
    const chosen = { [OTHER]: source.value.trim(), [FOLDER]: this.#files }[preset.value] ?? preset.value;
    if (this.#options.askFirst && !this.#informed) this.#work((signal) => this.#inspect(chosen, signal));
    else this.#work((signal) => this.#load(chosen, signal));
  }

  /** Disposes the model or stops its load. Returns a function that loads it again, if there was one. */
  unload() {
    const source = this.#source;
    this.#working?.abort();
    this.#disposeModel();
    return () => source && this.#work((signal) => this.#load(source, signal));
  }

  #disposeModel() {
    this.#options.onModel(undefined);
    this.#model?.dispose();
    this.#model = this.#source = undefined;
    this.#status.textContent = 'No model is loaded.';
  }

  #choiceChanged() {
    const { preset, source, load } = this.#fields;
    source.hidden = source.disabled = preset.value !== OTHER;
    if (this.#informed && !this.#model && !this.#working) this.#status.textContent = 'No model is loaded.';
    this.#informed = false;
    load.textContent = this.#options.askFirst ? 'Check size' : 'Load';
  }

  #chooseFolder() {
    const { preset, folder } = this.#fields;
    if (folder.files.length === 0) return;
    this.#files = [...folder.files];
    folder.value = '';
    this.#folderOption.textContent = `Folder: ${this.#files[0].webkitRelativePath.split('/')[0]}`;
    preset.append(this.#folderOption);
    preset.value = FOLDER;
    this.#choiceChanged();
    this.submit();
  }

  /** Runs `action` with the form showing that it is busy. A later action takes the form over. */
  async #work(action) {
    const working = new AbortController();
    this.#setWorking(working);
    this.#errors.clear();
    try {
      await action(working.signal);
    } catch (error) {
      if (this.#working !== working) return;
      if (this.#model) this.#status.textContent = 'Ready.';
      else this.#disposeModel();
      if (!working.signal.aborted) this.#errors.show(error);
    } finally {
      if (this.#working === working) this.#setWorking(undefined);
      showCache();
    }
  }

  #setWorking(working) {
    const { preset, source, load, cancel, browse } = this.#fields;
    this.#working = working;
    swapButtons(load, cancel, Boolean(working));
    preset.disabled = browse.disabled = source.readOnly = Boolean(working);
    this.#progress.hidden = !working;
    this.#progress.removeAttribute('value');
  }

  async #inspect(source, signal) {
    this.#status.textContent = 'Reading the headers of the model’s files…';
    this.#status.textContent = describeNeeds(await inspectModel(source, { signal }), Array.isArray(source));
    this.#informed = true;
    this.#fields.load.textContent = 'Load';
  }

  async #load(source, signal) {
    // The old model goes first: two may not fit.
    this.#disposeModel();
    this.#source = source;
    this.#status.textContent = 'Loading…';
    const start = performance.now();
    const onProgress = ({ phase, loaded, total }) => {
      this.#status.textContent = `Loading ${phase}: ${formatBytes(loaded)} of ${formatBytes(total)}`;
      if (total > 0) this.#progress.value = loaded / total;
    };
    this.#model = await this.#options.load(source, { signal, onProgress });
    this.#status.textContent = `Ready, loaded in ${secondsSince(start)}.`;
    this.#options.onModel(this.#model);
  }
}
