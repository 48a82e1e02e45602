// Chooses a model from a list, the hub, a URL or the disk, and loads it with progress.
import { inspectModel } from 'holdfast';
import { showCache } from './cache-panel.js';
import { place, placeOptions } from './device.js';
import { buttonPair, chooseFiles, element, formatBytes, make, onSubmit, secondsSince } from './dom.js';
import * as choices from './model-choice.js';
import { Problem, problemLine } from './problems.js';

/** @typedef {import('./model-choice.js').Choice} Choice */

/**
 * What a tab does with its model.
 * @template Model
 * @typedef {object} Tab
 * @property {'language' | 'image'} kind
 * @property {import('holdfast').LanguageModelOptions} options
 * @property {(source: import('holdfast').Source, options: object) => Promise<Model>} load
 * @property {(model: Model | undefined) => void} setModel It gets undefined just before a model is disposed.
 * @property {(paused: boolean) => void} pause
 */

const TYPED = 'typed';
const PHASES = { files: 'Reading its files…', weights: 'Loading its weights…', kernels: 'Preparing its kernels…' };

/** @template {import('holdfast').LanguageModel | import('holdfast').ImageModel} Model */
export class ModelPicker {
  #form = element('picker').content.firstElementChild.cloneNode(true);
  #fields = this.#form.elements;
  #progress = this.#form.querySelector('progress');
  #loaded = this.#form.querySelector('.loaded');
  #status = this.#form.querySelector('.status');
  #problems = problemLine(this.#form.querySelector('.error'));
  #showBusy = buttonPair(this.#fields.load, this.#fields.cancel);
  /** @type {Tab<Model>} */
  #tab;
  /** @type {Choice[]} */
  #listed;
  /** @type {Model | undefined} */
  #model;
  /** @type {Choice | undefined} That of the model which is loaded or loading. */
  #choice;
  /** Whether the chosen model's needs have been shown, so that the next press loads it. */
  #isConfirmed = false;
  /** @type {AbortController | undefined} Cancels the work that is under way. */
  #working;

  /**
   * Puts a picker at the top of `section`.
   * @param {HTMLElement} section
   * @param {Choice[]} listed
   * @param {Tab<Model>} tab
   */
  constructor(section, listed, tab) {
    [this.#tab, this.#listed] = [tab, [...listed]];
    const { preset, source, cancel, openFile, file, openFolder, folder } = this.#fields;
    for (const field of [preset, source]) field.addEventListener('input', () => this.#choiceChanged());
    chooseFiles(openFile, file, (files) => this.open({ name: files[0].name, source: files }));
    chooseFiles(openFolder, folder, (files) => {
      this.open({ name: files[0].webkitRelativePath.split('/')[0], source: files });
    });
    openFile.hidden = tab.kind === 'image';
    cancel.addEventListener('click', () => this.#working?.abort());
    place.addEventListener('change', () => this.#showList(preset.value));
    onSubmit(this.#form, () => this.submit());
    section.prepend(this.#form);
    this.#showList(listed.length > 0 ? '0' : TYPED);
    this.#choiceChanged();
  }

  /**
   * Selects a model and loads it. A listed one keeps its name and options.
   * @param {Choice} choice
   */
  open(choice) {
    const { source } = choice;
    const isSame = (/** @type {Choice} */ listed) =>
      typeof listed.source === 'string' && typeof source === 'string'
        ? choices.nameOf(listed.source) === choices.nameOf(source)
        : listed.source === source;
    if (!this.#listed.some(isSame)) this.#listed.push(choice);
    this.#working?.abort();
    this.#setWorking(undefined);
    this.#showList(String(this.#listed.findIndex(isSame)));
    this.#choiceChanged();
    this.#form.scrollIntoView({ block: 'nearest' });
    this.submit();
  }

  submit() {
    const { preset, source, load } = this.#fields;
    if (this.#working || load.disabled) return;
    const typed = source.value.trim();
    const choice = preset.value === TYPED ? { name: choices.nameOf(typed), source: typed } : this.#listed[preset.value];
    this.#work(async (signal) => (await this.#check(choice, signal)) && this.#load(choice, signal));
  }

  stats() {
    return this.#model?.stats();
  }

  /** Disposes the model or stops its load. Returns a function that loads it again, if there was one. */
  unload() {
    const choice = this.#choice;
    this.#working?.abort();
    this.#disposeModel();
    return () => choice && this.#work((signal) => this.#load(choice, signal));
  }

  /** @param {boolean} paused */
  pause(paused) {
    const { load, openFile, openFolder } = this.#fields;
    load.disabled = openFile.disabled = openFolder.disabled = paused;
    this.#tab.pause(paused);
  }

  /** @param {string} selected */
  #showList(selected) {
    const options = this.#listed.map((choice, index) => new Option(choices.label(choice, this.#tab.kind), `${index}`));
    this.#fields.preset.replaceChildren(...options, make('option', { value: TYPED }, 'Another model…'));
    this.#fields.preset.value = selected;
  }

  #disposeModel() {
    this.#tab.setModel(undefined);
    this.#model?.dispose();
    this.#model = this.#choice = undefined;
    this.#loaded.textContent = 'No model is loaded.';
  }

  #choiceChanged() {
    const { preset, source, load } = this.#fields;
    source.hidden = source.disabled = preset.value !== TYPED;
    this.#isConfirmed = false;
    this.#status.textContent = '';
    load.textContent = this.#tab.kind === 'image' ? 'Check size' : 'Load';
  }

  /**
   * Runs `action` with the form showing that it is busy. A later action takes the form over.
   * @param {(signal: AbortSignal) => Promise<unknown>} action
   */
  async #work(action) {
    const working = new AbortController();
    this.#setWorking(working);
    this.#problems.clear();
    try {
      await action(working.signal);
    } catch (error) {
      if (this.#working !== working) return;
      if (!this.#model) this.#disposeModel();
      this.#status.textContent = '';
      if (!working.signal.aborted) this.#problems.show(error);
    } finally {
      if (this.#working === working) this.#setWorking(undefined);
      showCache();
    }
  }

  /** @param {AbortController | undefined} working */
  #setWorking(working) {
    const { preset, source } = this.#fields;
    this.#working = working;
    this.#showBusy(Boolean(working));
    preset.disabled = source.readOnly = Boolean(working);
    this.#progress.hidden = !working;
    this.#progress.removeAttribute('value');
  }

  /**
   * Learns whether a model exists and is of this tab's kind, while the loaded one goes on working. Resolves to whether
   * to load it now: an image model, a large download and a doubtful fit wait for a second press.
   * @param {Choice} choice
   * @param {AbortSignal} signal
   */
  async #check(choice, signal) {
    const { kind, options } = this.#tab;
    this.#status.textContent = `Looking at ${choice.name}…`;
    const info = await inspectModel(choice.source, {
      ...options,
      ...choice.options,
      ...(await placeOptions(kind)),
      signal,
    });
    if (info.kind !== kind) throw new Problem(choices.BELONGS[info.kind]);
    const download = choices.downloadOf(choice, info);
    const asksFirst = kind === 'image' || download > choices.ASKED_BYTES || !choices.isLikelyToFit(info);
    if (asksFirst && !this.#isConfirmed) {
      this.#status.textContent = choices.describeNeeds(choice, info);
      this.#fields.load.textContent = download ? 'Download' : 'Load';
      this.#isConfirmed = true;
      return false;
    }
    // Firefox asks the user, and the download need not wait for the answer.
    if (download > choices.PERSISTED_BYTES) navigator.storage?.persist().then(showCache);
    return true;
  }

  /**
   * @param {Choice} choice
   * @param {AbortSignal} signal
   */
  async #load(choice, signal) {
    // The old model goes first: two may not fit.
    this.#disposeModel();
    this.#choice = choice;
    this.#loaded.textContent = `Loading ${choice.name}.`;
    const [tab, start] = [this.#tab, performance.now()];
    /** @type {import('holdfast').LoadOptions} */
    const listeners = {
      onPhase: (name) => {
        this.#status.textContent = PHASES[name];
        this.#progress.removeAttribute('value');
      },
      onProgress: ({ loaded, total }) => {
        this.#status.textContent = `${formatBytes(loaded)} of ${formatBytes(total)}`;
        if (total > 0) this.#progress.value = loaded / total;
      },
    };
    const options = { ...tab.options, ...choice.options, ...(await placeOptions(tab.kind)), ...listeners, signal };
    const model = await tab.load(choice.source, options);
    if (signal.aborted) model.dispose();
    signal.throwIfAborted();
    this.#model = model;
    this.#loaded.textContent = `Ready: ${choice.name}, loaded in ${secondsSince(start)}.`;
    this.#choiceChanged();
    tab.setModel(model);
  }
}
