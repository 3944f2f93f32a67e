// What is known of the match being watched. With a null id there is none, and nothing to read.

import { get } from "../gateway.js";
import { FIRE_LASTS_S } from "../map/fighting.js";
import { least, metresApart } from "../map/geometry.js";
import { keyOf, nameOf } from "../map/lanes.js";
import { Sides } from "../map/symbols.js";
import { Motion } from "./motion.js";

const CHANGES_KEPT = 500;
const ALERTS_KEPT = 100;
const GONE_KEPT = 20;
const SILENT = { intervals: 2.5, leastS: 3, usualIntervalS: 5 };

export class Match {
  /** As the gateway gives them, each with a `key`, `name` and `look`, and whether it is `silent` or even `gone`. */
  squads = [];
  /** The newest first. */
  alerts = [];
  #changes = { formation: new Map(), tactic: new Map() };
  #fire = new Map();
  #sides = new Sides();
  #names = new Map();
  #chosenKey;
  #cursor;

  constructor(id, chosenKey) {
    this.id = id;
    this.#chosenKey = chosenKey;
  }

  get live() {
    return this.squads.filter(({ gone }) => !gone);
  }

  get chosen() {
    const wanted = this.squads.find(({ key }) => key === this.#chosenKey);
    return wanted ?? this.live.find(({ label }) => label !== "none") ?? this.live[0];
  }

  choose(key) {
    this.#chosenKey = key ?? this.#chosenKey;
  }

  nameOf(id) {
    return this.#names.get(id) ?? id;
  }

  /** Why a squad is not sending: "silent", "gone", or how it ended, such as "wiped out". */
  absence(squad) {
    return squad.gone ? (this.#changes.formation.get(squad.key)?.at(-1).gone?.replace("_", " ") ?? "gone") : "silent";
  }

  /** A squad's spells of formations and of tactics, the oldest first. */
  history(squad) {
    const spells = (changes) =>
      changes.map((c, n) => ({ ...c, start_ts: c.ts, end_ts: changes[n + 1]?.ts ?? squad.ts }));
    const earlier = (this.#changes.formation.get(squad.key) ?? []).filter(({ ts }) => ts < squad.since);
    return {
      formations: spells([...earlier, { ts: squad.since, label: squad.label }]),
      tactics: spells(this.#changes.tactic.get(squad.key) ?? []).filter(({ label }) => label !== "none"),
    };
  }

  sceneAt(now) {
    const { chosen, live } = this;
    return {
      squads: live.map((squad) => ({
        ...squad,
        units: this.#unitsAt(squad, now),
        target: squad.tactic?.against && keyOf(squad.tactic.against),
        chosen: squad === chosen,
      })),
      fire: [...this.#fire.values()].map((shot) => ({ ...shot, age: (now - shot.seenAt) / 1000 })),
      sides: this.#sides,
      mirrored: live.some(({ mirrored }) => mirrored),
    };
  }

  /** A unit glides towards where it was last seen, and its slot keeps its distance from it. */
  #unitsAt(squad, now) {
    const trails = squad.motion.trails(now);
    return squad.units.map((unit, n) => {
      const [trail, slot] = [trails.get(unit.id) ?? [unit], squad.slots[n]];
      const [drawn, out] = [trail.at(-1), slot?.out && (squad.order !== null || squad === this.chosen)];
      const ring = slot && { x: slot.x + drawn.x - unit.x, z: slot.z + drawn.z - unit.z };
      return { name: this.nameOf(unit.id), trail, out, slot: (out || squad === this.chosen) && ring };
    });
  }

  async readNames(signal) {
    if (this.id !== null)
      this.#names = new Map(Object.entries(await get("dashboard/names", { match_id: this.id }, signal)));
  }

  async readSquads(signal) {
    if (this.id === null) return;
    const { squads, silent_s: silences, fire } = await get("dashboard/live", { match_id: this.id }, signal);
    const now = performance.now();
    this.#sides = new Sides([...this.#sides.keys(), ...squads.map(({ team }) => team)]);
    const before = new Map(this.squads.map((squad) => [squad.key, squad]));
    const live = squads.map((squad, n) => this.#follow(squad, before.get(keyOf(squad)), silences[n], now));
    for (const { key } of live) before.delete(key);
    const gone = [...before.values()]
      .map((squad) => ({ ...squad, gone: true, silent: true, silentS: (now - squad.heardAt) / 1000 }))
      .sort((a, b) => a.silentS - b.silentS);
    this.squads = [...live, ...gone.slice(0, GONE_KEPT)];
    this.#chosenKey ??= this.chosen?.key;
    this.#noteFire(fire, now);
  }

  async readEvents(signal) {
    if (this.id === null) return;
    try {
      const page = await get("dashboard/events", { match_id: this.id, cursor: this.#cursor }, signal);
      this.#cursor = page.cursor;
      for (const event of page.events) {
        if (event.type in this.#changes) this.#noteChange(this.#changes[event.type], event);
        if (event.type === "alert") this.alerts = [event, ...this.alerts].slice(0, ALERTS_KEPT);
      }
    } catch (error) {
      if (error.status !== 410) throw error;
      this.#cursor = null; // the feed has moved on without us, so start again from its oldest event
      this.alerts = [];
    }
  }

  #follow(squad, was, silentS, now) {
    const motion = was?.motion ?? new Motion();
    motion.observe(squad, now);
    const intervalS = was && squad.ts > was.ts ? Math.min(squad.ts - was.ts, SILENT.usualIntervalS) : was?.intervalS;
    const silent = silentS > Math.max(SILENT.leastS, SILENT.intervals * (intervalS ?? SILENT.usualIntervalS));
    const told = { key: keyOf(squad), name: nameOf(squad), look: this.#sides.of(squad.team) };
    return { ...squad, ...told, motion, intervalS, silent, silentS, heardAt: now - 1000 * silentS };
  }

  /** The gateway repeats the last few seconds' fire, and each shot fades from when it was first seen. */
  #noteFire(fire, now) {
    const point = (xz) => xz && { x: xz[0], z: xz[1] };
    const told = new Set();
    for (const [ts, kind, source, target] of fire) {
      let key = `${ts} ${kind}`;
      while (told.has(key)) key += "+";
      told.add(key);
      if (this.#fire.has(key)) continue;
      const killer = kind === "kill" && source && this.#unitNearest(point(source));
      this.#fire.set(key, { kind, source: point(source), target: point(target), seenAt: now, ...killer });
    }
    for (const [key, { seenAt }] of this.#fire) {
      if (!told.has(key) && now - seenAt > 1000 * FIRE_LASTS_S) this.#fire.delete(key);
    }
  }

  /** Live fire comes as places alone. Whose squad it was is plain from that, though not which of its members. */
  #unitNearest(place) {
    const units = this.live.flatMap(({ units, look, name }) => units.map((unit) => ({ unit, look, by: name })));
    return least(units, ({ unit }) => metresApart(unit, place));
  }

  #noteChange(changes, event) {
    // A new round replaces the old one, and so does going back in time.
    const earlier = (changes.get(keyOf(event)) ?? []).filter(({ ts, round }) => ts < event.ts && round === event.round);
    changes.set(keyOf(event), [...earlier, event].slice(-CHANGES_KEPT));
  }
}
