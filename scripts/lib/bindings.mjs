// A step of the build: makes wasm-bindgen's module, which can bind one instance, a function that binds any number.
import fs from 'node:fs';
import path from 'node:path';

const DECLARATIONS = `export type Bindings = Omit<typeof import('./holdfast.js'), 'default' | 'initSync'> & {
  memory(): WebAssembly.Memory;
};
export interface Glue {
  bindings: Bindings;
  imports(): WebAssembly.Imports;
  /** Makes the bindings call these from now on. */
  use(exports: object): void;
}
export function makeGlue(promiseClass: PromiseConstructor): Glue;
`;

/**
 * Replaces `holdfast.js` in `folder` by `glue.js`. It relies on four private names of the generated code, whose
 * version pkg.json pins.
 */
export function wrapBindings(folder) {
  const file = path.join(folder, 'holdfast.js');
  const [code, loaders] = fs.readFileSync(file, 'utf8').split('async function __wbg_load(');
  if (loaders === undefined) throw new Error(`expected the loaders of wasm-bindgen in ${file}, found none`);
  const names = [...code.matchAll(/^export (?:class|function) (\w+)/gm)].map(([, name]) => name);
  const wrapped = `export function makeGlue(Promise) {
${code.replace(/^export /gm, '')}
return {
  bindings: { ${names.join(', ')}, memory: () => wasm.memory },
  imports: __wbg_get_imports,
  use: (exports) => void __wbg_finalize_init({ exports: { ...exports, __wbindgen_start() {} } }),
};
}
`;
  fs.writeFileSync(path.join(folder, 'glue.js'), wrapped);
  fs.writeFileSync(path.join(folder, 'glue.d.ts'), DECLARATIONS);
  fs.rmSync(file);
}
