// What was written against an earlier release still compiles and runs. tests/fixtures/releases has a folder for each.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import ts from 'typescript';
import { output } from '../../scripts/lib/commands.mjs';
import { readJson } from '../../scripts/lib/project.mjs';
import { FIXTURES, PACKAGE, browserTest } from '../support/browser.mjs';
import { temporaryFolder } from '../support/folders.mjs';
import { typeErrors } from '../support/types.mjs';

const RELEASES = path.join(FIXTURES, 'releases');
const CURRENT = path.join(PACKAGE, 'dist/index.d.ts');
/** The types whose values an app makes. It receives those of all others. */
const INPUTS = /(Options|Request|Source)$|^(ChatMessage|Tool|ReferenceImage|DType)$/;

function exportsOf(declarations) {
  return [...declarations.matchAll(/^export (?:declare )?(class|function|interface|type) (\w+)/gm)].map((found) =>
    found.slice(1),
  );
}

/** A module that compiles if today's package can stand in for the one that `declarations` describe. */
function comparison(declarations) {
  // Classes with private members never match by structure. So the old signatures refer to today's classes, and each
  // old class keeps its members under another name.
  const renamed = declarations
    .replace(/^export declare class (\w+)/gm, 'export type $1 = Now.$1;\ndeclare class Old$1')
    .replace(/^(declare class \w+) extends (?!Error)/gm, '$1 extends Old')
    .replaceAll('#private;', '');
  const checks = exportsOf(declarations).flatMap(([kind, name]) => {
    if (kind === 'function') return `export const ${name}Now: typeof ${name} = Now.${name};`;
    const old = kind === 'class' ? `Old${name}` : name;
    const [from, to] = INPUTS.test(name)
      ? [old, `Now.${name}`]
      : [`Now.${name}`, kind === 'class' ? `Strict<${old}>` : old];
    return [
      `export const ${name}Fits = (value: ${from}): ${to} => value;`,
      `export const ${name}Has = (key: keyof ${old}): keyof Now.${name} => key;`,
    ];
  });
  // tsc lets a method narrow its parameters, and a function property not.
  const strict =
    'type Strict<T> = { [K in keyof T]: T[K] extends (...args: infer A) => infer R ? (...args: A) => R : T[K] };';
  return [renamed, "import * as Now from 'holdfast';", strict, ...checks].join('\n');
}

for (const release of fs.readdirSync(RELEASES)) {
  const [app, declarations, flags] = ['app.ts', 'holdfast.d.ts', 'flags.json'].map((name) =>
    path.join(RELEASES, release, name),
  );
  const [source, declared] = [app, declarations].map((file) => fs.readFileSync(file, 'utf8'));

  test(`the app of ${release} uses each export of that release, and compiles against it and today's`, () => {
    const unused = exportsOf(declared).filter(
      ([, name]) => (source.match(new RegExp(`\\b${name}\\b`, 'g')) ?? []).length < 2,
    );
    assert.deepEqual(unused, []);
    assert.deepEqual(typeErrors(app, declarations), []);
    assert.deepEqual(typeErrors(app, CURRENT), []);
  });

  test(`today's declarations can stand in for those of ${release}`, (t) => {
    const errorsOf = (text) =>
      typeErrors(path.join(temporaryFolder(t, { 'check.ts': comparison(text) }), 'check.ts'), CURRENT);
    assert.deepEqual(errorsOf(declared), []);
    // Had the release promised more, it would be noticed: an option, a kind of argument, a method, a field of a result.
    const more = declared
      .replace('contextLength?: number;', '$& gone?: number;')
      .replace('tokenize(text: string)', 'tokenize(text: string | number)')
      .replace('beginScope(): void;', '$& gone(): void;')
      .replace('gpuBytes: number;', '$& gone: number;');
    const noticed = errorsOf(more).join('\n');
    for (const sign of [
      /keyof LanguageModelOptions/,
      /tokenize/,
      /'gone' is missing in type 'Runtime'/,
      /'gone' is missing in type .*ModelInfo/,
    ]) {
      assert.match(noticed, sign);
    }
  });

  test(`the commands have the flags of ${release}`, () => {
    for (const [script, names] of Object.entries(readJson(flags))) {
      const usage = output(process.execPath, [script, '--help']);
      assert.deepEqual(
        names.filter((name) => !usage.includes(`--${name} `)),
        [],
        script,
      );
    }
  });

  browserTest(`the app of ${release} runs`, async (page, { url, mounts }) => {
    const { outputText } = ts.transpileModule(source, { compilerOptions: { module: 'es2022', target: 'es2022' } });
    const script = outputText.replace("from 'holdfast'", "from '/holdfast/index.js'");
    mounts['app.js'] = (_request, response) =>
      response.writeHead(200, { 'content-type': 'text/javascript' }).end(script);
    await page.evaluate(async (models) => (await import('/app.js')).run(models), `${url}/fixtures/models`);
  });
}
