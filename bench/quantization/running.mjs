// Holdfast's half of running.py: GPU=1 node running.mjs WORK, or node running.mjs WORK cpu
import fs from 'node:fs';
import path from 'node:path';
import { DIST } from '../../scripts/lib/project.mjs';
import { measureInPage } from '../in-page.mjs';

const [work, backend] = [path.resolve(process.argv[2]), process.argv[3]];
for (const file of fs.readdirSync(work).filter((name) => name.endsWith('.gguf'))) {
  for (const hidden of backend === 'cpu' ? [[]] : [[], ['packed_4x8_integer_dot_product']]) {
    const job = { file, backend, hideFeatures: ['chromium-experimental-subgroup-matrix', ...hidden] };
    const figures = await measureInPage('divergence.js', job, { holdfast: DIST, files: work });
    console.log(JSON.stringify({ file, ...figures }));
  }
}
