// A long list, with its later rows folded away.

import { el } from "../dom.js";

export function folded(rows, words, shown = 10) {
  const rest = rows.slice(shown);
  return [
    el("ul", rows.slice(0, shown)),
    rest.length > 0 && el("details", el("summary", `${rest.length} ${words}`), el("ul", rest)),
  ];
}
