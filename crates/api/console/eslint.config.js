import js from "@eslint/js";
import globals from "globals";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "write"];

export default [
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message: "Use dom.js." }))],
    },
  },
  { files: ["page/**"], languageOptions: { globals: globals.browser } },
  // Some of a test's functions run in the browser.
  { files: ["tests/**"], languageOptions: { globals: { ...globals.node, document: "readonly" } } },
];
