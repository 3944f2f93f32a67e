// Why a tactic was called, in words.

import { el } from "../dom.js";
import { counted, duration, figure } from "../format.js";
import { keyOf, nameOf } from "./lanes.js";
import { tacticName, tacticWords } from "./symbols.js";

const WHAT = {
  "ambush set": "lying in wait for",
  "ambush sprung": "springing an ambush on",
  lure: "luring",
  flank: "flanking",
  assault: "assaulting",
  bounding: "advancing in bounds on",
  withdraw: "withdrawing from",
  siege: "laying siege to",
  fortify: "digging in against",
};

const FACTS = {
  still_s: (s) => `had kept still for ${s} s`,
  passes_at_m: (m) => `lay ${m} m from the enemy’s path`,
  first_shot_s_ago: () => "had just opened fire",
  closing_m_s: (speed) => `were closing at ${speed} m/s`,
  speed_m_s: (speed) => `were moving at ${speed} m/s`,
  turns: (turns) => `had taken ${turns} turns to move`,
  swept_deg: (angle) => `had gone ${angle}° round the enemy`,
  angle_deg: (angle) => `were ${angle}° off their friends’ line of fire`,
  enemy_closing_m_s: (speed) => `were being followed at ${speed} m/s`,
  friends_in_wait_m: (m) => `had friends in wait ${m} m away`,
  last_fire_s_ago: (s) => `had been in a firefight ${s} s before`,
  arc_deg: (angle) => `stood round ${angle}° of the enemy`,
  radius_m: (m) => `held a ring ${m} m from its middle`,
};

const list = new Intl.ListFormat("en");

/** What a squad is doing, and what the others are doing to it. `ageOf` says how many seconds ago a tactic was called. */
export function tacticNotes(squad, all, ageOf) {
  const involved = all.filter(({ key, tactic }) => tactic && [key, keyOf(tactic.against ?? {})].includes(squad.key));
  return involved.map(({ name, tactic }) => {
    const [words, enemy] = [tacticWords(tactic), nameOf(tactic.against ?? {}) || "the enemy"];
    const why = el("span.quiet", `Called ${duration(Math.max(ageOf(tactic), 0))} ago. ${whyCalled(tactic.evidence)}`);
    return el("p.why", tacticName(tactic), `: ${name} is ${WHAT[words] ?? "facing"} ${enemy}. `, why);
  });
}

/** The evidence is as it stood when the tactic was called, so it is told in the past. */
function whyCalled({ people, range_m: range, ...evidence }) {
  const facts = Object.keys(FACTS).flatMap((name) => (name in evidence ? FACTS[name](figure(evidence[name])) : []));
  if (range != null) facts.push(`were ${figure(range)} m from the enemy`);
  return facts.length ? `${people ? counted(people, "person", "people") : "They"} ${list.format(facts)}.` : "";
}
