// A match from above, live or past. It is redrawn only while something moves.
//
// A scene has `squads`, `fire` and `mirrored`. A squad has a `key`, `name`, `side`, `label`, `confidence` and `trails`,
// and may have `slots`, a `tactic`, the key of its `target`, and be `chosen` or `silent`.

import { Camera } from "./camera.js";
import { drawGrid, drawSlots, drawTags, drawTrails, drawUnits } from "./drawing.js";
import { drawFire, drawTactic } from "./fighting.js";

const FRAME_MS = 30;
const SETTLES_MS = 2000;
const REACH_PX = 60;

export class MatchMap {
  #camera = new Camera();
  #targets = [];
  #drawnAt = 0;
  #awakeUntil = 0;
  #scheduled = false;

  /** `sceneAt` takes the page's clock. */
  constructor(canvas, sceneAt, followToggle, signal) {
    Object.assign(this, { canvas, sceneAt, followToggle, signal });
    followToggle.addEventListener("change", () => this.wake(), { signal });
    addEventListener("resize", () => this.wake(), { signal });
  }

  wake() {
    this.#awakeUntil = performance.now() + SETTLES_MS;
    this.#schedule();
  }

  /** The key of the squad with a unit or its tag nearest to a point on the canvas, if any is near. */
  squadAt(x, y) {
    const distance = ({ at }) => Math.hypot(at[0] - x, at[1] - y);
    return this.#targets.filter((target) => distance(target) < REACH_PX).sort((a, b) => distance(a) - distance(b))[0]
      ?.key;
  }

  #schedule() {
    if (this.#scheduled) return;
    this.#scheduled = true;
    requestAnimationFrame(() => {
      this.#scheduled = false;
      if (this.signal.aborted) return;
      const now = performance.now();
      if (now - this.#drawnAt >= FRAME_MS) this.#draw(now);
      if (this.#drawnAt < this.#awakeUntil) this.#schedule();
    });
  }

  #draw(now) {
    this.#drawnAt = now;
    const scene = this.sceneAt(now);
    const pen = blank(this.canvas);
    const squads = scene.squads.filter(({ trails }) => trails.length);
    if (!squads.length) return;

    const camera = this.#camera;
    const chosen = this.followToggle.checked && squads.find((squad) => squad.chosen);
    const followed = chosen ? squads.filter(({ key }) => key === chosen.key || key === chosen.target) : squads;
    const inView = followed.flatMap(({ trails }) => trails.map((path) => path.at(-1)));
    camera.frame(inView, this.canvas.clientWidth, this.canvas.clientHeight, scene.mirrored, now);
    for (const squad of squads) {
      squad.paths = squad.trails.map((path) => path.map((point) => camera.toScreen(point)));
      squad.spots = squad.paths.map((path) => path.at(-1));
    }
    drawGrid(pen, camera);
    for (const squad of squads) drawTrails(pen, squad);
    drawFire(pen, scene.fire, camera);
    const arrows = [];
    for (const squad of squads) {
      const target = squads.find(({ key }) => key === squad.target);
      if (squad.tactic) arrows.push(...drawTactic(pen, squad, target));
      if (squad.chosen) drawSlots(pen, squad, camera);
    }
    for (const squad of squads) drawUnits(pen, squad, camera);
    const tags = drawTags(pen, squads, arrows, camera);
    this.#targets = [...tags, ...squads.flatMap(({ key, spots }) => spots.map((at) => ({ key, at })))];
  }
}

/** A cleared context that counts in CSS pixels. */
function blank(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const pen = canvas.getContext("2d");
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}
