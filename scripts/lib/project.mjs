// Where things are. Like all of scripts/lib, this loads before node_modules exists.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';

export const ROOT = path.resolve(import.meta.dirname, '../..');
export const DIST = path.join(ROOT, 'dist');
/** The workspace of the text and grammar engines. */
export const SANDBOXES = path.join(ROOT, 'sandboxes');
/** The workspace of the CPU back end's module. */
export const CPU = path.join(ROOT, 'cpu');
export const TARGET = path.resolve(ROOT, process.env.CARGO_TARGET_DIR ?? 'target');

/** Tools and models are kept here, outside the checkout, so that every clone shares them. */
export const CACHE = path.resolve(process.env.HOLDFAST_CACHE ?? path.join(os.homedir(), '.cache/holdfast'));
export const MODELS = path.join(CACHE, 'models');
/** The real checkpoints that the browser tests read beside the default one. */
export const TEST_MODELS = {
  gpt2: 'openai-community/gpt2',
  miniLm: 'sentence-transformers/all-MiniLM-L6-v2',
  mpnet: 'sentence-transformers/all-mpnet-base-v2',
  msMarco: 'cross-encoder/ms-marco-MiniLM-L6-v2',
};
/** It takes over a minute on a CPU, so only the `published` stage runs it. */
export const VISION_MODEL = 'HuggingFaceTB/SmolVLM-256M-Instruct';
export const DEFAULT_MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct';

/** @param {string} file */
export function readJson(file) {
  return JSON.parse(fs.readFileSync(file, 'utf8'));
}

/** Pinned tool versions and the size budget. */
export const PKG = readJson(path.join(ROOT, 'pkg.json'));

/** Resolves a path from the command line. npm runs scripts in the project's root, wherever it was called. */
export function fromCaller(file) {
  return path.resolve(process.env.INIT_CWD ?? '.', file);
}
