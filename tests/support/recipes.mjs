// The files of docs/recipes.md, and the question that each app is asked.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { DEFAULT_MODEL, ROOT, TEST_MODELS } from '../../scripts/lib/project.mjs';

/** Has `code` load its models from the test's server, at `origin`, and not from the hub. */
export function withLocalModels(code, origin = '') {
  const ids = [DEFAULT_MODEL, ...Object.values(TEST_MODELS)];
  return ids.reduce((code, id) => code.replaceAll(`'${id}'`, `'${origin}/models/${id}'`), code);
}

/** The code block that has `name` as its title. */
export function recipeFile(name, origin = '') {
  const page = fs.readFileSync(path.join(ROOT, 'docs/recipes.md'), 'utf8');
  const blocks = [...page.matchAll(/^```\w+ title="(.+?)"\n(.*?)^```$/gms)];
  return withLocalModels(blocks.find(([, title]) => title === name)[2], origin);
}

export async function assertAnswers(page) {
  const question = page.getByLabel('Question');
  await question.or(page.locator('p[role=alert]', { hasText: /./ })).waitFor();
  assert.ok(await question.isVisible(), await page.locator('body').innerText());
  await question.fill('What is the capital of France?');
  await question.press('Enter');
  await page.locator('output', { hasText: 'Paris' }).waitFor();
}
