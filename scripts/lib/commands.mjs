// Finding and running other programs.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { ROOT } from './project.mjs';

/** Progress goes to stderr, so that stdout carries only a command's result. */
export function log(message) {
  console.error(`holdfast: ${message}`);
}

/** The path of the first of `names` that is on PATH. */
export function which(...names) {
  const folders = (process.env.PATH ?? '').split(path.delimiter).filter(Boolean);
  const suffix = process.platform === 'win32' ? '.exe' : '';
  const candidates = names.flatMap((name) => folders.map((folder) => path.join(folder, name + suffix)));
  return candidates.find((file) => fs.existsSync(file) && fs.statSync(file).isFile());
}

export function prependPath(folder) {
  process.env.PATH = folder + path.delimiter + process.env.PATH;
}

function spawn(command, args, { seconds = 3600, env = {}, cwd = ROOT }, stdio) {
  const options = { cwd, stdio, env: { ...process.env, ...env }, timeout: seconds * 1000 };
  return spawnSync(command, args, { ...options, killSignal: 'SIGKILL', encoding: 'utf8' });
}

/** Runs a program, and throws unless it succeeds within `options.seconds`. It prints to stderr or `options.stdout`. */
export function run(command, args, options = {}) {
  const { status, signal, error } = spawn(command, args, options, ['ignore', options.stdout ?? 2, 2]);
  if (status === 0) return;
  throw new Error(`\`${[command, ...args].join(' ')}\` failed (${error?.message ?? signal ?? `exit ${status}`})`);
}

/** What a program prints, or undefined if it is missing, fails or takes too long. */
export function output(command, args, options = {}) {
  const { status, stdout } = spawn(command, args, { seconds: 20, ...options }, ['ignore', 'pipe', 'ignore']);
  return status === 0 ? stdout.trim() : undefined;
}

/** Runs a script of an installed npm package, such as `typescript/bin/tsc`. */
export function runNode(script, args) {
  run(process.execPath, [path.join(ROOT, 'node_modules', script), ...args]);
}

/** Runs the npm that started this script, or else the one on PATH. */
export function npm(args, options = {}) {
  const script = process.env.npm_execpath;
  if (script?.endsWith('npm-cli.js')) run(process.execPath, [script, ...args], options);
  else run('npm', args, options);
}

/** Runs a command's body, and reports its failure without a stack trace. */
export async function main(body) {
  try {
    await body();
  } catch (error) {
    log(error.message);
    process.exitCode = 1;
  }
}
