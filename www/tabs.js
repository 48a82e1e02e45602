// The tabs. The arrow keys move between them, and Tab moves into the chosen one's panel.
import { element } from './dom.js';

/** @typedef {'chat' | 'images'} TabName */

/** @type {TabName[]} */
const NAMES = ['chat', 'images'];

/** @returns {TabName} */
export function currentTab() {
  return element('chat').hidden ? 'images' : 'chat';
}

/** @param {TabName} chosen */
export function selectTab(chosen) {
  for (const name of NAMES) {
    Object.assign(element(`${name}-tab`), {
      ariaSelected: String(name === chosen),
      tabIndex: name === chosen ? 0 : -1,
    });
    element(name).hidden = name !== chosen;
  }
  element(`${chosen}-tab`).focus();
}

export function startTabs() {
  for (const [index, name] of NAMES.entries()) {
    /** @type {HTMLElement} */
    const tab = element(`${name}-tab`);
    tab.addEventListener('click', () => selectTab(name));
    tab.addEventListener('keydown', (event) => {
      const next = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      selectTab(NAMES.at(next % NAMES.length) ?? name);
    });
  }
}
