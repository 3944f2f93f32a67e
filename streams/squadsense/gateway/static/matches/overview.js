// A whole round at a glance: each squad's timeline, a key with totals, and the moments to jump to.

import { el, empty } from "../dom.js";
import { counted, duration } from "../format.js";
import { axis, laneName, nameOf, track } from "../map/lanes.js";
import { formationName, tactic, tacticWords } from "../map/symbols.js";

const BEFORE_A_KILL_S = 3;

export function lanes({ squads, start, end }) {
  const row = (squad) =>
    el("button.squad", { value: squad.key }, laneName(squad), el("span.now"), track(squad, start, end));
  return [
    el("div.lanes", el("div.rows", squads.map(row), el("div.sweep", el("i", { id: "playhead" })))),
    axis([0, 0.5, 1].map((share) => duration(share * (end - start)))),
  ];
}

/** The time that all the squads together spent in each label. */
export function key({ squads, kills }) {
  const totals = (kind, name) =>
    [
      ...Map.groupBy(
        squads.flatMap((squad) => squad[kind]),
        ({ label }) => label,
      ),
    ]
      .map(([label, spells]) => [label, spells.reduce((sum, spell) => sum + spell.end_ts - spell.start_ts, 0)])
      .sort((a, b) => b[1] - a[1])
      .map(([label, seconds]) => el("li", name(label), el("span.quiet", duration(seconds))));
  const tacticName = (label) => el("b.swatch", { style: `color: ${tactic(label).colour}` }, label);
  const deaths = kills.length > 0 && el("li.quiet", counted(kills.length, "kill"));
  return el("ul.totals", totals("formations", formationName), totals("tactics", tacticName), deaths);
}

export function moments({ squads, kills, start }) {
  const squadOf = new Map(
    squads.flatMap(({ key, formations }) => formations.flatMap((s) => s.members.map((id) => [id, key]))),
  );
  const entry = (ts, data, ...words) => ({
    ts,
    node: el("li", el("button", data, el("span.quiet", duration(ts - start)), el("span", words))),
  });
  const ofTactics = squads.flatMap((squad) =>
    squad.tactics.map((spell) => {
      const against = nameOf({ team: spell.against_team, squad_id: spell.against_squad_id });
      const name = el("b", { style: `color: ${tactic(spell.label).colour}` }, tacticWords(spell));
      const data = { "data-ts": spell.start_ts, "data-squad": squad.key, "data-kind": "tactic" };
      return entry(spell.start_ts, data, name, ` by ${squad.name}`, against && ` against ${against}`);
    }),
  );
  const ofKills = kills.map(({ ts, attacker, victim }) => {
    const data = { "data-ts": ts - BEFORE_A_KILL_S, "data-squad": squadOf.get(victim) ?? squadOf.get(attacker) };
    return entry(ts, { ...data, class: "kill" }, `${attacker ?? "Someone"} killed ${victim ?? "someone"}`);
  });
  const nodes = [...ofTactics, ...ofKills].sort((a, b) => a.ts - b.ts).map(({ node }) => node);
  return nodes.length ? el("ol.moments", nodes) : empty("No kills or tactics");
}
