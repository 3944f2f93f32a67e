// One round of a past match. Its spells are all here, and its positions are fetched a window at a time.

import { get } from "../gateway.js";
import { FIRE_LASTS_S } from "../map/fighting.js";
import { lerp } from "../map/geometry.js";
import { keyOf, nameOf } from "../map/lanes.js";
import { Sides } from "../map/symbols.js";

const WINDOW_S = 60;
const TRAIL_S = 15;
const WINDOWS_KEPT = 12;
const ABSENT = { intervals: 2.5, leastS: 2, mostS: 12 };

export class Recording {
  #windows = new Map();
  #fetching = false;
  #sides = new Sides();

  /** `onWindow` is called when more can be shown. */
  constructor(match, roundIndex, onWindow, signal) {
    const { round, start_ts: start, end_ts: end } = match.rounds[roundIndex];
    Object.assign(this, { match, roundIndex, round, start, end, onWindow, signal });
    const own = (rows) => rows.filter((row) => row.round === round);
    const [formations, tactics] = [match.formations, match.tactics].map((all) => Map.groupBy(own(all), keyOf));
    this.squads = [...formations].map(([key, spells]) => ({
      key,
      team: spells[0].team,
      squad_id: spells[0].squad_id,
      name: nameOf(spells[0]),
      side: this.#sides.of(spells[0].team),
      formations: spells,
      tactics: tactics.get(key) ?? [],
      marks: own(match.marks).filter((mark) => keyOf(mark) === key),
    }));
    this.squads.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
    this.kills = match.kills.filter(
      (kill) => (kill.round ?? round) === round && start <= kill.ts && kill.ts <= end + 10,
    );
  }

  /** Whether the positions at this time have come. Asking fetches them, and then the next ones. */
  has(ts) {
    const number = this.#number(ts);
    const wanted = [number, number + 1].find((n) => !this.#windows.has(n) && n <= this.#number(this.end));
    if (wanted !== undefined && !this.#fetching) this.#fetch(wanted);
    return this.#windows.has(number);
  }

  /** Only for a time that it `has`. */
  sceneAt(ts, chosenKey) {
    const { units, fire, byId } = this.#windows.get(this.#number(ts));
    const squads = new Map(this.squads.map((squad) => [squad.key, { ...squad, ...standing(squad, ts), trails: [] }]));
    // The units of a team that has no squads are in whichever group has them now.
    const groups = new Map([...squads.values()].flatMap((squad) => squad.members.map((id) => [id, squad])));
    for (const unit of units) {
      const trail = trailOf(unit.track, ts);
      if (!trail) continue;
      const key = keyOf(unit);
      const squad = squads.get(key) ?? groups.get(unit.id) ?? { key, side: this.#sides.of(unit.team), trails: [] };
      squads.set(squad.key, squad).get(squad.key).trails.push(trail);
    }
    const place = (id, at) =>
      byId
        .get(id)
        ?.map(({ track }) => placeOn(track, at))
        .at(-1);
    return {
      squads: [...squads.values()].map((squad) => ({ ...squad, chosen: squad.key === chosenKey })),
      fire: fire
        .filter((shot) => shot.ts <= ts && ts - shot.ts < FIRE_LASTS_S)
        .map(({ kind, ts: at, attacker, victim, impact_x: x, impact_z: z }) => {
          const target = place(victim, at) ?? (x !== null && { x, z });
          return { kind, age: ts - at, source: place(attacker, at), target };
        }),
      mirrored: this.match.mirrored,
    };
  }

  #number(ts) {
    return Math.floor((ts - this.start) / WINDOW_S);
  }

  /** One request at a time, so that a drag across the whole match asks only for where it pauses. */
  async #fetch(number) {
    this.#fetching = true;
    const from = this.start + number * WINDOW_S;
    const span = { start: from - TRAIL_S - ABSENT.mostS, end: from + WINDOW_S + ABSENT.mostS };
    try {
      const query = { match_id: this.match.match_id, round: this.roundIndex, ...span };
      const window = await get("dashboard/window", query, this.signal);
      this.#windows.set(number, { ...window, byId: Map.groupBy(window.units, ({ id }) => id) });
      if (this.#windows.size > WINDOWS_KEPT) this.#windows.delete(this.#windows.keys().next().value);
    } catch {
      await new Promise((wake) => setTimeout(wake, 1000)); // the health poll says that the gateway is away
    }
    this.#fetching = false;
    if (!this.signal.aborted) this.onWindow();
  }
}

export const spellAt = (spells, ts) => spells.findLast((spell) => spell.start_ts <= ts && ts <= spell.end_ts);

/** What a squad was doing. Before and after its time it has no `label`. */
export function standing(squad, ts) {
  const { label, confidence, members = [] } = spellAt(squad.formations, ts) ?? {};
  const tactic = spellAt(squad.tactics, ts);
  const target = tactic && keyOf({ team: tactic.against_team, squad_id: tactic.against_squad_id });
  return { label, confidence, members, tactic, target };
}

const point = ([, x, z]) => ({ x, z });

/** A track is a list of `[ts, x, z]`. */
function placeOn(track, ts) {
  const next = track.findIndex(([at]) => at > ts);
  const [before, after] = [track.at(next === -1 ? -1 : Math.max(next - 1, 0)), track[next]];
  if (!after || after === before || after[0] - before[0] > ABSENT.mostS) return point(before);
  return lerp(point(before), point(after), (ts - before[0]) / (after[0] - before[0]));
}

/** Null for a unit that is not there: it has yet to come, or its ticks have stopped. */
function trailOf(track, ts) {
  const past = track.filter(([at]) => ts - TRAIL_S <= at && at <= ts);
  if (!past.length) return null;
  const intervalS = track.length > 1 ? (track.at(-1)[0] - track[0][0]) / (track.length - 1) : ABSENT.mostS;
  const patienceS = Math.min(Math.max(ABSENT.intervals * intervalS, ABSENT.leastS), ABSENT.mostS);
  return ts - past.at(-1)[0] > patienceS ? null : [...past.map(point), placeOn(track, ts)];
}
