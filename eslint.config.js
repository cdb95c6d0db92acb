import js from '@eslint/js';
import globals from 'globals';

export default [
  { ignores: ['build*/', 'tests/fixtures/'] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: 'error',
      'no-var': 'error',
      'prefer-const': 'error',
      // Names come from the profiled program, and must never be parsed as markup.
      'no-restricted-properties': [
        'error',
        { property: 'innerHTML' },
        { property: 'outerHTML' },
        { property: 'insertAdjacentHTML' },
      ],
    },
  },
  {
    files: ['viewer/**'],
    rules: {
      'max-len': ['error', { code: 100 }],
      'max-lines-per-function': ['error', { max: 50 }],
    },
  },
  { ignores: ['viewer/**'], languageOptions: { globals: globals.node } },
];
