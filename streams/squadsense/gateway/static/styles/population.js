// What each choice is worth to the average player, and how that moved between two dates.

import { between, byId, card, el, empty, show } from "../dom.js";
import { figure, gain, moment } from "../format.js";
import { get, poll } from "../gateway.js";
import { folded } from "./folded.js";
import { winning } from "./winning.js";

const DAY_S = 86_400;
const NOTES = {
  length: "“Twice as long” is what a match gains by lasting twice as long as is usual for its mode.",
  rank: "“Higher rank” is for one standard deviation of rank: from the middle player to one who outranks five in six.",
};

export function watchPopulation(signal) {
  const endOfDay = (id) => (byId(id).value ? byId(id).valueAsNumber / 1000 + DAY_S : null);
  poll(3000, signal, async () => {
    const dates = { since: endOfDay("since"), until: endOfDay("until") };
    const answer = await get("v1/population", dates, signal);
    show(byId("population"), answer.effects.length ? population(answer) : empty("No results yet"));
    show(byId("winning"), answer.win_rates.length > 0 && card("What wins", winning(answer.win_rates)));
  });
}

function population({ effects: [usual, ...effects], comparison, warnings }) {
  const groupOf = ({ kind, name }) => (kind === name || kind === "length" ? "numbers" : kind);
  const group = (title) => {
    const members = effects.filter((effect) => groupOf(effect) === title).sort((a, b) => b.usage - a.usage);
    const rows = members.map(intervalRow(members, "effect"));
    return el("div", el("h3", title === "numbers" ? "In general" : `By ${title}`), folded(rows, "less played"));
  };
  return [
    el(
      "p.quiet",
      `A usual match brings the average player ${figure(Math.exp(usual.effect))}. Each mark is what a choice changes ` +
        "that by, with a 95% interval. It is measured against the usual choice of its kind, which is the average of " +
        "all roles, or of all maps, weighted by how often each is played. The effect of a rare choice is shrunk " +
        "towards zero, since a few matches can mislead.",
      effects.map(({ kind }) => Object.hasOwn(NOTES, kind) && ` ${NOTES[kind]}`),
    ),
    el("div.effects", el("div.moves", moves(comparison, warnings)), [...new Set(effects.map(groupOf))].map(group)),
  ];
}

function moves(comparison, warnings) {
  if (!comparison) return [el("h3", "Moved"), el("p.quiet", warnings)];
  const clear = comparison.moves.filter((move) => move.clear);
  return [
    el("h3", `Moved from ${moment(comparison.before)} to ${moment(comparison.after)}`),
    clear.length ? folded(clear.map(intervalRow(clear, "change")), "more") : el("p.quiet", "Nothing, beyond chance."),
  ];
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
