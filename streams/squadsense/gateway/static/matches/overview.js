// A whole round at a glance: each squad's timeline, a key with totals, and the moments to jump to.

import { el, empty } from "../dom.js";
import { counted, duration, figure, sum } from "../format.js";
import { axis, keyOf, laneName, nameOf, track } from "../map/lanes.js";
import { formationName, tactic, tacticName, teamMark } from "../map/symbols.js";

export const LEAD_IN_S = 3;

/** The rows show the time from `from` to `to`. */
export function lanes({ squads, start }, from, to) {
  const row = (squad) =>
    el("button.squad", { value: squad.key }, laneName(squad), el("span.now"), track(squad, from, to));
  return [
    el("div.lanes", el("div.rows", squads.map(row), el("div.sweep", el("i", { id: "playhead" })))),
    axis([0, 0.25, 0.5, 0.75, 1].map((share) => duration(from - start + share * (to - from)))),
  ];
}

/** The time that all the squads together spent in each label. */
export function key({ squads, kills }) {
  const totals = (kind, name) => {
    const spells = squads.flatMap((squad) => squad[kind]);
    return [...Map.groupBy(spells, ({ label }) => label)]
      .map(([label, own]) => [label, sum(own, (spell) => spell.end_ts - spell.start_ts)])
      .sort((a, b) => b[1] - a[1])
      .map(([label, seconds]) => el("li", name(label), el("span.quiet", duration(seconds))));
  };
  const swatch = (label) => el("b.swatch", { style: `color: ${tactic(label).colour}` }, label);
  const deaths = kills.length > 0 && el("li.quiet", counted(kills.length, "kill"));
  return el("ul.totals", totals("formations", formationName), totals("tactics", swatch), deaths);
}

/** Who killed whom, and then their squads, the range and the weapon. */
export function killWords({ attacker, victim, range_m: range, weapon, team_kill: teamKill }, { nameOf: nameOfUnit }) {
  const [by, of] = [attacker, victim].map((who) => who && nameOfUnit(who.id));
  const isOwnDoing = !attacker || attacker.id === victim?.id;
  const squads = (isOwnDoing ? [victim] : [attacker, victim]).map((who) => nameOf(who ?? {}) || "unknown");
  const details = [
    teamKill && "team kill",
    squads.join(" → "),
    !isOwnDoing && range !== null && `${figure(range)} m`,
    weapon,
  ];
  return [
    isOwnDoing ? `${of ?? "Someone"} died` : `${by} killed ${of ?? "someone"}`,
    details.filter(Boolean).join(" · "),
  ];
}

export function moments({ squads, kills, fights, start, match }) {
  const entry = (ts, data, team, words, details) => {
    const text = el("span", el("span", words), details && el("small", details));
    return {
      ts,
      node: el("li", el("button", data, el("span.quiet", duration(ts - start)), teamMark(match.sides.of(team)), text)),
    };
  };
  const ofTactics = squads.flatMap((squad) =>
    squad.tactics.map((spell) => {
      const data = { "data-ts": spell.start_ts, "data-squad": squad.key, "data-kind": "tactic" };
      const against = nameOf(spell.against);
      return entry(spell.start_ts, data, squad.team, [
        tacticName(spell),
        ` by ${squad.name}`,
        against && ` against ${against}`,
      ]);
    }),
  );
  const ofFights = fights
    .filter((fight) => fight.end_ts > fight.start_ts)
    .map(({ start_ts: ts, sides, first_blood: first }) => {
      const side = sides[first ?? 0];
      const data = { "data-ts": ts - LEAD_IN_S, "data-squad": keyOf(side) };
      return entry(ts, data, side.team, [el("b", "fight"), ` between ${sides.map(nameOf).join(" and ")}`]);
    });
  const ofKills = kills.map((kill) => {
    const { ts, number, attacker, victim } = kill;
    const data = {
      class: "kill",
      "data-ts": ts - LEAD_IN_S,
      "data-squad": keyOf(victim ?? attacker ?? {}),
      "data-kill": number,
    };
    return entry(ts, data, (attacker ?? victim)?.team, ...killWords(kill, match));
  });
  const nodes = [...ofTactics, ...ofFights, ...ofKills].sort((a, b) => a.ts - b.ts).map(({ node }) => node);
  return nodes.length ? el("ol.moments", nodes) : empty("No kills or tactics");
}
