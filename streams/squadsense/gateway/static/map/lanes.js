// A squad's row in a timeline: its name, what it is doing, and the spells that it has been through.

import { between, cut, el } from "../dom.js";
import { duration, percent } from "../format.js";
import { clamp } from "./geometry.js";
import { formation, formationIcon, formationName, tactic, tacticWords, teamMark } from "./symbols.js";

const ROOM_FOR_WORDS = 0.01; // a narrower spell is drawn bare, since a long match has thousands

export const keyOf = ({ team, squad_id }) => JSON.stringify([team, squad_id]);

/** A group that was found has its team in its id already, and so has a squad that is a whole team. */
export const nameOf = ({ team, squad_id }) =>
  squad_id?.startsWith(`${team}-group-`) ? squad_id : [...new Set([team, squad_id])].filter(Boolean).join(" ");

export const laneName = ({ name, look }) => el("span.name", { title: name }, teamMark(look), cut(name));

export const laneLabel = ({ label, confidence, corrected }) => [
  formationName(label),
  corrected
    ? el("span.confidence", { title: "Corrected" }, "✎")
    : el("span.confidence", { title: "Confidence" }, percent(confidence)),
];

/** Spells have a `label`, a `start_ts` and an `end_ts`. The track shows the time from `from` to `to`. */
export function track({ formations, tactics, marks = [] }, from, to) {
  const place = (ts) => clamp((ts - from) / (to - from), 0, 1);
  const draw = (selector, spell, words, { colour }, icon) => {
    const [left, right] = [place(spell.start_ts), place(spell.end_ts)];
    if (!(right > left)) return null;
    const title = `${words} for ${duration(spell.end_ts - spell.start_ts)}`;
    const content = right - left > ROOM_FOR_WORDS && [icon?.(spell.label), el("span.word", words)];
    return el(selector, { style: `${between(left, right)}; color: ${colour}`, title }, content);
  };
  return el(
    "span.track",
    formations.map((s) => draw("span.spell", s, s.label, formation(s.label), formationIcon)),
    tactics.map((s) => draw(s.phase === "set" ? "span.tactic.set" : "span.tactic", s, tacticWords(s), tactic(s.label))),
    marks.map((m) => draw("span.mark", m, `marked ${m.label}`, (m.kind === "tactic" ? tactic : formation)(m.label))),
  );
}

export const axis = (marks) =>
  el(
    "div.axis",
    { "aria-hidden": true },
    marks.map((mark) => el("span", mark)),
  );
