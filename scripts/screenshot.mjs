// node scripts/screenshot.mjs [WORDS]: writes the README's picture of the demo, with real SmolLM2 and the built dist/.
// It is taken when the reply ends, or has WORDS words.
import path from 'node:path';
import { launchChromium } from './lib/chromium.mjs';
import { ensureModel } from './lib/hub.mjs';
import { DEFAULT_MODEL, DIST, ROOT } from './lib/project.mjs';
import { ISOLATION, serve } from './lib/server.mjs';

const QUESTION = 'List three uses of seaweed, briefly.';
const name = path.basename(DEFAULT_MODEL);
const settings = { chatModels: [{ name, source: `/${name}/` }], imageModels: [] };

const mounts = {
  '': path.join(ROOT, 'www'),
  holdfast: DIST,
  [name]: ensureModel(DEFAULT_MODEL),
  'settings.json': (_request, response) => response.end(JSON.stringify(settings)),
};
const server = await serve(mounts, { headers: ISOLATION });
const browser = await launchChromium();
try {
  const page = await browser.context.newPage();
  page.setDefaultTimeout(900_000);
  await page.setViewportSize({ width: 1000, height: 680 });
  await page.route('**/generation_config.json', (route) => route.fulfill({ json: { temperature: 0 } }));
  await page.goto(server.url);
  await page.getByLabel('Message').fill(QUESTION);
  await page.getByRole('button', { name: 'Send' }).click();
  const hasEnough = (words) =>
    document.querySelector('.speed').textContent ||
    document.querySelector('.assistant').textContent.split(' ').length >= words;
  await page.waitForFunction(hasEnough, Number(process.argv[2] ?? 1000), { polling: 500 });
  await page.screenshot({ path: path.join(ROOT, 'docs/demo.png') });
} finally {
  await browser.close();
  server.close();
}
