// What each choice is worth to the average player, and how that moved between two dates.

import { between, byId, el, empty, show } from "../dom.js";
import { figure, gain, moment } from "../format.js";
import { get, poll } from "../gateway.js";

const MOST_USED = 10;
const MOVES_SHOWN = 8;
const DAY_S = 86_400;

export function watchPopulation(signal) {
  const endOfDay = (id) => (byId(id).value ? byId(id).valueAsNumber / 1000 + DAY_S : null);
  poll(3000, signal, async () => {
    const dates = { since: endOfDay("since"), until: endOfDay("until") };
    const { effects, comparison } = await get("v1/population", dates, signal);
    show(byId("population"), effects.length ? population(effects, comparison) : empty("No results yet"));
  });
}

function population([usual, ...effects], comparison) {
  const groupOf = ({ kind, name }) => (kind === name || kind === "length" ? "numbers" : kind);
  const group = (title) => {
    const members = effects.filter((effect) => groupOf(effect) === title);
    const shown = new Set(members.toSorted((a, b) => b.usage - a.usage).slice(0, MOST_USED));
    const row = intervalRow(members, "effect");
    const rest = members.filter((effect) => !shown.has(effect));
    return el(
      "div",
      el("h3", title === "numbers" ? "By length and rank" : `By ${title}`),
      el("ul", members.filter((effect) => shown.has(effect)).map(row)),
      rest.length > 0 && el("details", el("summary", `${rest.length} less played`), el("ul", rest.map(row))),
    );
  };
  return [
    el(
      "p.quiet",
      `A usual match brings the average player ${figure(Math.exp(usual.effect))}. Each mark is what a choice changes ` +
        "that by, against the usual choice of its kind, with a 95% interval.",
    ),
    el("div.effects", comparison && moves(comparison), [...new Set(effects.map(groupOf))].map(group)),
  ];
}

function moves({ before, after, moves: all }) {
  const clear = all.filter((move) => move.clear).slice(0, MOVES_SHOWN);
  return el(
    "div.moves",
    el("h3", `Moved from ${moment(before)} to ${moment(after)}`),
    clear.length ? el("ul", clear.map(intervalRow(clear, "change"))) : el("p.quiet", "Nothing, beyond chance."),
  );
}

/** Makes the rows of one list, on one scale. `field` names the estimate. */
function intervalRow(rows, field) {
  const reach = Math.max(0.1, ...rows.flatMap(({ low, high }) => [-low, high]));
  const place = (log) => 0.5 + log / reach / 2;
  return ({ kind, name, low, high, [field]: estimate }) => {
    const words = kind === "intercept" ? "a usual match" : kind === name ? `higher ${name}` : name;
    return el(
      "li.effect",
      el("span.name", { title: words }, words),
      el("span.track", { role: "img", title: `${gain(low)} to ${gain(high)}` }, [
        el("i.interval", { style: between(place(low), place(high)) }),
        el(`i.${estimate < 0 ? "down" : "up"}`, { style: between(place(estimate), place(estimate)) }),
      ]),
      el("span.value", gain(estimate)),
    );
  };
}
