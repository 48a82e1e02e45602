// What the parts of the page share. Text is only ever set as text, never as HTML.

/** @type {(id: string) => any} */
export const element = (id) => document.getElementById(id);

/**
 * Makes an element. Children that are strings become text.
 * @param {string} tag
 * @param {object} properties
 * @param {...(Node | string)} children
 * @returns {any}
 */
export function make(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * Calls `action` in place of the form's own submission.
 * @param {HTMLFormElement} form
 * @param {() => unknown} action
 */
export function onSubmit(form, action) {
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    action();
  });
}

/**
 * Makes Enter submit a text area's form. Shift+Enter still starts a line.
 * @param {HTMLTextAreaElement} textarea
 */
export function submitOnEnter(textarea) {
  textarea.addEventListener('keydown', (event) => {
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    textarea.form?.requestSubmit();
  });
}

/**
 * Returns a function that shows `stop` in the place of `start` while it is told to be busy. The keyboard's focus moves
 * with them. The second click of a double click would land on the other button, and so is dropped.
 * @param {HTMLButtonElement} start
 * @param {HTMLButtonElement} stop
 * @returns {(busy: boolean) => void}
 */
export function buttonPair(start, stop) {
  /** @param {MouseEvent} event */
  const dropRepeat = (event) => {
    if (event.detail < 2) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  };
  for (const button of [start, stop]) button.addEventListener('click', dropRepeat, { capture: true });
  return (busy) => {
    const [shown, gone] = busy ? [stop, start] : [start, stop];
    const focused = document.activeElement === gone;
    shown.hidden = false;
    gone.hidden = true;
    if (focused) shown.focus();
  };
}

/**
 * Makes `button` open the file dialog of `input`.
 * @param {HTMLButtonElement} button
 * @param {HTMLInputElement} input
 * @param {(files: File[]) => unknown} onFiles
 */
export function chooseFiles(button, input, onFiles) {
  button.addEventListener('click', () => input.click());
  input.addEventListener('change', () => {
    const files = [...(input.files ?? [])];
    input.value = '';
    if (files.length > 0) onFiles(files);
  });
}

/**
 * Adds an item with a button that removes it, and returns the function that the button calls.
 * @param {HTMLElement} list
 * @param {string} name
 * @param {(Node | string)[]} children
 * @param {() => unknown} onRemove
 */
export function addChip(list, name, children, onRemove) {
  const remove = () => {
    chip.remove();
    onRemove();
  };
  const button = make('button', { type: 'button', ariaLabel: `Remove ${name}`, onclick: remove }, '×');
  const chip = list.appendChild(make('li', {}, ...children, button));
  return remove;
}

/** @param {File} file */
export function thumbnail(file) {
  const src = URL.createObjectURL(file);
  return make('img', { src, alt: file.name, onload: () => URL.revokeObjectURL(src) });
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  if (bytes >= 1e9) return `${(bytes / 1e9).toFixed(1)} GB`;
  return bytes >= 1e6 ? `${Math.round(bytes / 1e6)} MB` : `${Math.ceil(bytes / 1e3)} kB`;
}

/** @param {number} start */
export function secondsSince(start) {
  return `${((performance.now() - start) / 1000).toFixed(1)} s`;
}
