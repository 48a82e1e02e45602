import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';

const unusedNames = ['error', { argsIgnorePattern: '^_', ignoreRestSiblings: true }];

export default defineConfig(
  globalIgnores(['dist', 'target', 'www/vendor', '**/.*/']),
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: { eqeqeq: ['error', 'smart'], 'no-unused-vars': unusedNames, 'prefer-const': 'error' },
  },
  {
    // These run in Node, and hold functions that are sent to a page.
    files: ['**/*.mjs'],
    languageOptions: { globals: globals.node },
  },
  {
    files: ['tests/**'],
    languageOptions: { globals: { holdfast: 'readonly', failure: 'readonly' } },
  },
  {
    files: ['**/*.ts'],
    extends: [typescript.configs.recommended],
    rules: { '@typescript-eslint/no-unused-vars': unusedNames },
  },
);
