// Smooth movement and trails, from positions that arrive a few times a second at best.

import { lerp } from "../map/geometry.js";

const TRAIL_POINTS = 60;
const LONGEST_GLIDE_MS = 1000;
const NEW_ROUND_S = 60;

/** One squad's units, each gliding from where it was drawn to where it was last seen. */
export class Motion {
  #trails = new Map(); // by unit id; the last point is where the glide ends
  #ts;
  #began = -Infinity;
  #lastsMs = 1;

  observe(squad, now) {
    if (squad.ts === this.#ts) return;
    const continues = squad.ts > this.#ts && squad.ts - this.#ts <= NEW_ROUND_S;
    const before = continues ? this.trails(now) : new Map();
    this.#trails = new Map(
      squad.units.map((unit) => [unit.id, [...(before.get(unit.id) ?? [unit]), unit].slice(-TRAIL_POINTS)]),
    );
    this.#lastsMs = Math.min(1.2 * (now - this.#began) + 1, LONGEST_GLIDE_MS); // a little long, so as not to stutter
    this.#ts = squad.ts;
    this.#began = now;
  }

  /** Each unit's path, ending where it is to be drawn now. */
  trails(now) {
    const share = Math.min((now - this.#began) / this.#lastsMs, 1);
    return new Map([...this.#trails].map(([id, path]) => [id, path.with(-1, lerp(path.at(-2), path.at(-1), share))]));
  }
}
