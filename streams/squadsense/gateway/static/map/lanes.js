// A squad's row in a timeline: its name, what it is doing, and the spells that it has been through.

import { between, cut, el } from "../dom.js";
import { duration, percent } from "../format.js";
import { formation, formationIcon, formationName, tactic, tacticWords, teamMark } from "./symbols.js";

export const keyOf = ({ team, squad_id }) => JSON.stringify([team, squad_id]);

export const nameOf = ({ team, squad_id }) => [team, squad_id].filter(Boolean).join(" ");

export const laneName = ({ name, side }) => el("span.name", { title: name }, teamMark(side), cut(name));

export const laneLabel = ({ label, confidence }) => [
  formationName(label),
  el("span.confidence", { title: "Confidence" }, percent(confidence)),
];

/** Spells have a `label`, a `start_ts` and an `end_ts`. The track shows the time from `from` to `to`. */
export function track({ formations, tactics, marks = [] }, from, to) {
  const place = (ts) => Math.min(1, Math.max(0, (ts - from) / (to - from)));
  const drawn = (spells, selector, words, colour, ...icon) =>
    spells
      .filter((spell) => place(spell.end_ts) > place(spell.start_ts))
      .map((spell) => {
        const style = `${between(place(spell.start_ts), place(spell.end_ts))}; color: ${colour(spell)}`;
        const title = `${words(spell)} for ${duration(spell.end_ts - spell.start_ts)}`;
        return el(
          spell.phase === "set" ? `${selector}.set` : selector,
          { style, title },
          icon.map((draw) => draw(spell.label)),
          el("span.word", words(spell)),
        );
      });
  const colourOf = ({ kind, label }) => (kind === "tactic" ? tactic : formation)(label).colour;
  return el(
    "span.track",
    drawn(
      formations,
      "span.spell",
      ({ label }) => label,
      ({ label }) => formation(label).colour,
      formationIcon,
    ),
    drawn(tactics, "span.tactic", tacticWords, ({ label }) => tactic(label).colour),
    drawn(marks, "span.mark", ({ label }) => `marked ${label}`, colourOf),
  );
}

export const axis = (marks) =>
  el(
    "div.axis",
    { "aria-hidden": true },
    marks.map((mark) => el("span", mark)),
  );
