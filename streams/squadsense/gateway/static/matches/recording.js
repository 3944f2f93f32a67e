// One round of a past match. Its spells are all here, and its positions are fetched a window at a time.

import { sum } from "../format.js";
import { FIRE_LASTS_S } from "../map/fighting.js";
import { clamp, lerp } from "../map/geometry.js";
import { keyOf, nameOf } from "../map/lanes.js";

const WINDOW_S = 60;
const TRAIL_S = 15;
const WINDOWS_KEPT = 12;
const RETRY_MS = 2000;
const FLEETING = 0.05; // a squad that lasts less than this share of the round is listed last
const FIGHT = { s: 30, marginM: 25 };
const ABSENT = { intervals: 2.5, leastS: 2, mostS: 12 };

export class Recording {
  /** Why the last positions that were asked for did not come, if they did not. */
  failure = null;
  #windows = new Map();
  #fetching = false;

  /** `onWindow` is called when more can be shown. */
  constructor(match, roundIndex, onWindow, signal) {
    const { round, start_ts: start, end_ts: end } = match.review.rounds[roundIndex];
    Object.assign(this, { match, round, start, end, onWindow, signal });
    const own = (rows) => rows.filter((row) => row.round === round);
    const against = (spell) => ({ ...spell, against: { team: spell.against_team, squad_id: spell.against_squad_id } });
    const [formations, tactics] = [match.formations, match.tactics.map(against)].map((all) =>
      Map.groupBy(own(all), keyOf),
    );
    this.squads = [...formations].map(([key, spells]) => ({
      key,
      team: spells[0].team,
      squad_id: spells[0].squad_id,
      name: nameOf(spells[0]),
      look: match.sides.of(spells[0].team),
      formations: spells,
      tactics: tactics.get(key) ?? [],
      get marks() {
        return own(match.marks).filter((mark) => keyOf(mark) === key);
      },
    }));
    const isFleeting = ({ formations: all }) => sum(all, (s) => s.end_ts - s.start_ts) < FLEETING * (end - start);
    this.squads.sort((a, b) => isFleeting(a) - isFleeting(b) || a.name.localeCompare(b.name, "en", { numeric: true }));
    this.kills = own(match.review.kills.map((kill, number) => ({ ...kill, number })));
    this.fights = own(match.review.fights);
  }

  /** Whether the positions at this time have come. Asking fetches them, and then the next ones. */
  has(ts) {
    const number = this.#number(ts);
    const wanted = [number, number + 1].find((n) => !this.#windows.has(n) && n <= this.#number(this.end));
    if (wanted !== undefined && !this.#fetching) this.#fetch(wanted);
    return this.#windows.has(number);
  }

  /** Only for a time that it `has`. The chosen kill is drawn from a little before it happens. */
  sceneAt(ts, chosenKey, chosenKill) {
    const { units, fire, byId } = this.#windows.get(this.#number(ts));
    const { sides, nameOf: nameOfUnit, review } = this.match;
    const squads = new Map(this.squads.map((squad) => [squad.key, { ...squad, ...standing(squad, ts), units: [] }]));
    // The units of a team that has no squads are in whichever group has them now.
    const groups = new Map([...squads.values()].flatMap((squad) => squad.members.map((id) => [id, squad])));
    const diedAt = new Map(this.kills.filter((kill) => kill.ts <= ts).map((kill) => [kill.victim?.id, kill.ts]));
    const seen = units
      .map((unit) => ({ ...unit, ...trailOf(unit.track, ts) }))
      .filter(({ id, trail, seenTs }) => trail && !(seenTs <= diedAt.get(id)));
    // Someone who has just changed squads has a track in each, and the later one stands.
    for (const unit of new Map(seen.sort((a, b) => a.seenTs - b.seenTs).map((each) => [each.id, each])).values()) {
      const key = keyOf(unit);
      const squad = squads.get(key) ??
        groups.get(unit.id) ?? { key, name: nameOf(unit), look: sides.of(unit.team), units: [] };
      squads.set(squad.key, squad);
      squad.units.push({ name: nameOfUnit(unit.id), trail: unit.trail });
    }
    const place = (id, at) => {
      const tracks = byId.get(id)?.map(({ track }) => track) ?? [];
      const track = tracks.find((each) => each[0][0] <= at && at <= each.at(-1)[0]) ?? tracks[0];
      return track && placeOn(track, at);
    };
    const isFresh = (event) => event.ts <= ts && ts - event.ts < FIRE_LASTS_S;
    const isChosen = (kill) => kill.number === chosenKill && Math.abs(ts - kill.ts) < FIRE_LASTS_S;
    const isOwn = ({ round }) => round === null || this.round === null || round === this.round;
    const shots = fire
      .filter((shot) => isFresh(shot) && isOwn(shot))
      .map(({ kind, ts: at, attacker, victim, impact_x: x, impact_z: z }) => {
        return {
          kind,
          age: ts - at,
          source: place(attacker, at),
          target: place(victim, at) ?? (x !== null && { x, z }),
        };
      });
    const kills = this.kills
      .filter((kill) => isFresh(kill) || isChosen(kill))
      .map(({ ts: at, attacker, victim, number }) => ({
        kind: "kill",
        age: ts - at,
        source: attacker?.at,
        target: victim?.at,
        look: attacker && sides.of(attacker.team),
        by: attacker && [nameOfUnit(attacker.id), attacker.squad_id].filter(Boolean).join(", "),
        chosen: number === chosenKill,
      }));
    return {
      squads: [...squads.values()].map((squad) => ({ ...squad, chosen: squad.key === chosenKey })),
      fire: [...shots, ...kills],
      sides,
      mirrored: review.mirrored,
    };
  }

  /** The places to frame for a squad that is in a fight, or for the chosen kill: both ends of the kills near in time. */
  fightAround(ts, key, chosenKill) {
    const isOwn = ({ attacker, victim }) => [attacker, victim].some((who) => who && keyOf(who) === key);
    const near = this.kills.filter((kill) => Math.abs(kill.ts - ts) < FIGHT.s && isOwn(kill));
    const chosen = near.filter(({ number }) => number === chosenKill);
    const places = (chosen.length ? chosen : near).flatMap(({ attacker, victim }) => [attacker?.at, victim?.at]);
    const corners = ({ x, z }) => [-FIGHT.marginM, FIGHT.marginM].map((by) => ({ x: x + by, z: z + by }));
    return places.filter(Boolean).flatMap(corners);
  }

  #number(ts) {
    return Math.floor((ts - this.start) / WINDOW_S);
  }

  /** One request at a time, so that a drag across the whole match asks only for where it pauses. */
  async #fetch(number) {
    this.#fetching = true;
    const from = this.start + number * WINDOW_S;
    try {
      const { units: packed, fire } = await this.match.window(
        this.round,
        from - TRAIL_S - ABSENT.mostS,
        from + WINDOW_S + ABSENT.mostS,
      );
      const units = packed.filter(({ track }) => track.length);
      this.#windows.set(number, { units, fire, byId: Map.groupBy(units, ({ id }) => id) });
      if (this.#windows.size > WINDOWS_KEPT) this.#windows.delete(this.#windows.keys().next().value);
      this.failure = null;
    } catch (error) {
      this.failure = error.message;
      if (!this.signal.aborted) this.onWindow();
      await new Promise((wake) => setTimeout(wake, RETRY_MS));
    }
    this.#fetching = false;
    if (!this.signal.aborted) this.onWindow();
  }
}

/** A unit comes with `steps`: each point's milliseconds and decimetres from the last. Its `track` is of `[ts, x, z]`. */
export function unpack({ steps, ...unit }) {
  const track = [];
  for (let [n, ms, x, z] = [0, 0, 0, 0]; n < steps.length; n += 3) {
    track.push([(ms += steps[n]) / 1000, (x += steps[n + 1]) / 10, (z += steps[n + 2]) / 10]);
  }
  return { ...unit, track };
}

export const spellAt = (spells, ts) => spells.findLast((spell) => spell.start_ts <= ts && ts <= spell.end_ts);

/** What a squad was doing, as corrected. Before and after its time it has no `label`. */
export function standing(squad, ts) {
  const [formation, tactic] = ["formation", "tactic"].map((kind) => {
    const spell = spellAt(squad[`${kind}s`], ts);
    const mark = spellAt(
      squad.marks.filter((each) => each.kind === kind),
      ts,
    );
    return mark ? { ...spell, label: mark.label, phase: null, corrected: true } : spell;
  });
  const { label, confidence, corrected, members = [] } = formation ?? {};
  const held = tactic?.label === "none" ? undefined : tactic;
  return { label, confidence, corrected, members, tactic: held, target: held?.against && keyOf(held.against) };
}

const point = ([, x, z]) => ({ x, z });

function placeOn(track, ts) {
  const next = track.findIndex(([at]) => at > ts);
  const [before, after] = [track.at(next === -1 ? -1 : Math.max(next - 1, 0)), track[next]];
  if (!after || after === before || after[0] - before[0] > ABSENT.mostS) return point(before);
  return lerp(point(before), point(after), (ts - before[0]) / (after[0] - before[0]));
}

/** Null for a unit that is not there: it has yet to come, or its ticks have stopped. */
function trailOf(track, ts) {
  const past = track.filter(([at]) => ts - TRAIL_S <= at && at <= ts + 0.01); // an address rounds its time
  if (!past.length) return null;
  const intervalS = track.length > 1 ? (track.at(-1)[0] - track[0][0]) / (track.length - 1) : ABSENT.mostS;
  const [seenTs] = past.at(-1);
  const isThere = ts - seenTs <= clamp(ABSENT.intervals * intervalS, ABSENT.leastS, ABSENT.mostS);
  return isThere ? { trail: [...past.map(point), placeOn(track, ts)], seenTs } : null;
}
