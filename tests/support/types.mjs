// Asks the TypeScript compiler about code that uses the package.
import path from 'node:path';
import ts from 'typescript';
import { PACKAGE } from './paths.mjs';

/** What a strict tsc says of `file`, when `holdfast` has the declarations in `declarations`. */
export function typeErrors(file, declarations = path.join(PACKAGE, 'dist/index.d.ts'), more = {}) {
  const strict = { strict: true, exactOptionalPropertyTypes: true, noUncheckedIndexedAccess: true };
  const target = { module: 'preserve', target: 'es2022', types: [], skipDefaultLibCheck: true };
  const { options } = ts.convertCompilerOptionsFromJson(
    { ...strict, ...target, paths: { holdfast: [declarations] }, ...more },
    '.',
  );
  return ts.getPreEmitDiagnostics(ts.createProgram([file], options)).map(({ file, start, messageText }) => {
    return `${file?.text.slice(start).split('\n')[0]}: ${ts.flattenDiagnosticMessageText(messageText, '\n')}`;
  });
}
