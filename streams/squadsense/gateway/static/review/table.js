// A table that is sorted by clicking a heading.

import { el, show } from "../dom.js";

/**
 * A column has a `title` and a `value` to sort by, and may have a `cell` to show in its place. Numbers are sorted
 * with the greatest first, and words from A. A column in which no row has a value is left out.
 */
export function sortableTable(label, allColumns, rows, first) {
  const columns = allColumns.filter(({ value }) => rows.some((row) => value(row) != null));
  const isText = ({ value }) => rows.some((row) => typeof value(row) === "string");
  const table = el("table", { "aria-label": label });
  let sorted = rows;
  let [by, rising] = [null, false];

  function sort(column) {
    [by, rising] = [column, column === by ? !rising : isText(column) || Boolean(column.rises)];
    const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
    sorted = sorted.toSorted((one, other) => {
      const [a, b] = [by.value(one), by.value(other)];
      return a == null || b == null ? (a == null) - (b == null) : (rising ? 1 : -1) * compare(a, b);
    });
    const kinds = columns.map((each) => (isText(each) || each.rises ? ".text" : ""));
    const heading = (each, n) => {
      const order = each === by ? (rising ? "ascending" : "descending") : null;
      return el(
        `th${kinds[n]}`,
        { scope: "col", "aria-sort": order, title: each.about },
        el("button", { value: n }, each.title),
      );
    };
    const cell = (row, { value, cell }, n) =>
      value(row) == null
        ? el(`td.quiet${kinds[n]}`, "–")
        : el(`td${kinds[n]}${value(row) === 0 ? ".zero" : ""}`, (cell ?? value)(row));
    const body = sorted.map((row) =>
      el(
        "tr",
        columns.map((each, n) => cell(row, each, n)),
      ),
    );
    show(table, el("thead", el("tr", columns.map(heading))), el("tbody", body));
  }

  table.onclick = ({ target }) => target.closest("th") && sort(columns[target.closest("th").cellIndex]);
  if (rows.length) sort(columns.find(({ title }) => title === first) ?? columns[0]);
  return el("div.board", { tabindex: 0, role: "region", "aria-label": label }, table);
}
