// Declares browser tests of the tiny image model.
import path from 'node:path';
import { ROOT, readJson } from '../../scripts/lib/project.mjs';
import { FIXTURES, browserTest, onOnePage, sendFile } from './browser.mjs';

const FOLDER = path.join(FIXTURES, 'models/klein');

/** A mean difference in 255. Rounding the tiny model's weights to FP8 moves its pixels by only 0.08. */
export const CLOSE = 0.02;

/** Serves the tiny model with `changes` made to its JSON file `file`. */
export function kleinWith(file, changes) {
  return (request, response, rest) => {
    if (rest !== file) return sendFile(request, response, path.join(FOLDER, rest));
    const body = JSON.stringify({ ...readJson(path.join(FOLDER, file)), ...changes });
    return response.writeHead(200, { 'content-length': Buffer.byteLength(body) }).end(body);
  };
}

/** As `browserTest`. The page also has the globals `images` and `adapter`, and the undistilled model at /base. */
export function imageTest(name, body) {
  const mounts = { bench: path.join(ROOT, 'bench'), base: kleinWith('model_index.json', { is_distilled: false }) };
  return browserTest(name, { mounts, timeout: 900_000 }, async (page, context) => {
    await page.evaluate(
      async (urls) => {
        const [images, adapter] = await Promise.all(urls.map((url) => import(url)));
        Object.assign(globalThis, { images, adapter });
      },
      ['/support/images.js', '/support/adapter.js'],
    );
    await body(page, context);
  });
}

/**
 * Returns the function that declares subtests on one such page. It also has a `runtime` that recovers, with the
 * features that browsers ship, and its `devices`. Each subtest disposes its models.
 */
export function imageSubtests(title) {
  return onOnePage(imageTest, title, (page) =>
    page.evaluate(async () => {
      globalThis.devices = globalThis.adapter.useTier('shipping');
      globalThis.runtime = await holdfast.createRuntime({ deviceLost: 'recover' });
    }),
  );
}
