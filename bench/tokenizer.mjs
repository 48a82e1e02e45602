// Measures what a real tokenizer adds to the load of a tiny model, in Chromium.
import path from 'node:path';
import { parseArgs } from 'node:util';
import { main } from '../scripts/lib/commands.mjs';
import { build } from '../scripts/lib/package.mjs';
import { DIST, ROOT, fromCaller } from '../scripts/lib/project.mjs';
import { sendFile } from '../scripts/lib/server.mjs';
import { measureInPage } from './in-page.mjs';

const USAGE = `node bench/tokenizer.mjs TOKENIZER_JSON... [--dist FOLDER]

Prints one JSON line for each file. --dist measures that build instead of building one.`;
const TINY = path.join(ROOT, 'tests/fixtures/models/llama');

const { values: flags, positionals } = parseArgs({ allowPositionals: true, options: { dist: { type: 'string' } } });

await main(async () => {
  if (positionals.length === 0) return console.log(USAGE);
  if (!flags.dist) build();
  const common = { holdfast: flags.dist ? fromCaller(flags.dist) : DIST, support: path.join(ROOT, 'tests/support') };
  for (const file of positionals) {
    const real = (request, response, name) =>
      sendFile(request, response, name === 'tokenizer.json' ? fromCaller(file) : path.join(TINY, name));
    console.log(JSON.stringify({ file, ...(await measureInPage('tokenizer.js', {}, { ...common, tiny: TINY, real })) }));
  }
});
