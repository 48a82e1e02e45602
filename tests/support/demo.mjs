// Uses the demo page as a person would.
import assert from 'node:assert/strict';

export const button = (page, name) => page.getByRole('button', { name, exact: true });
export const panel = (page) => page.getByRole('tabpanel');
export const alertText = (scope) => scope.getByRole('alert').textContent();

/** Waits for `locator`, but fails at once with the page's own error if it shows one. */
export async function appears(page, locator) {
  await locator.or(page.getByRole('alert')).first().waitFor();
  assert.deepEqual(await page.getByRole('alert').allTextContents(), []);
}

export async function open(page, url) {
  await page.goto(`${url}/www/`);
  await page.getByText(/None yet|in all/).waitFor();
}

export async function choose(page, source) {
  await panel(page).getByLabel('Model', { exact: true }).selectOption('Another model…');
  await panel(page).getByLabel('Hub id or URL').fill(source);
  await panel(page).getByLabel('Hub id or URL').press('Enter');
}

/** Drops files, each of which is an address or `{ name, type, bytes }`. */
export function drop(page, ...files) {
  return page.evaluate(async (files) => {
    const dataTransfer = new DataTransfer();
    for (const file of files) {
      const contents = file.name ? new Uint8Array(file.bytes) : await (await fetch(file)).blob();
      const name = file.name ?? file.split('/').pop();
      dataTransfer.items.add(new File([contents], name, { type: name.endsWith('.png') ? 'image/png' : file.type }));
    }
    document.querySelector('main').dispatchEvent(new DragEvent('drop', { dataTransfer, bubbles: true }));
  }, files);
}

export async function assertInView(page, locator) {
  const [{ x, y, width, height }, screen] = [await locator.boundingBox(), page.viewportSize()];
  assert.ok(x >= 0 && y >= -1 && x + width <= screen.width && y + height <= screen.height + 1, `${locator} at ${y}`);
}
