// A match from above, live or past, with its controls and legend. It is redrawn only while something moves.
//
// A scene has `sides` and `mirrored`, and any of `squads`, `fire`, `deaths` and `pins`. A squad has a `key`, `name`,
// `look`, `label`, `confidence` and `units`, and may have a `tactic`, the key of its `target`, and be `chosen` or
// `silent`. A unit has a `name` and a `trail` that ends where it stands, and may have a `slot` and be `out` of it.

import { el, show } from "../dom.js";
import { Camera } from "./camera.js";
import { drawGrid, drawNames, drawPicture, drawSlots, drawTags, drawTrails, drawUnits } from "./drawing.js";
import { drawDeaths, drawFire, drawPins, drawTactic } from "./fighting.js";
import { distance, least } from "./geometry.js";
import { listenForGestures, ZOOM_STEP } from "./gestures.js";
import { teamName } from "./symbols.js";

const FRAME_MS = 30;
const REACH_PX = 40;

export class MatchMap {
  #camera = new Camera();
  #legend = el("ul.legend", { "aria-label": "Legend" });
  #symbols = new Set();
  #picture;
  #targets = [];
  #drawnAt = 0;
  #awakeUntil = 0;
  #scheduled = false;

  /**
   * `sceneAt` takes the page's clock. `onPick` is given the squad, death or pin that was clicked. `onFollow` is for a
   * map that can follow a squad. `pictures` are the backgrounds on offer, and `mapName` says which to begin with.
   */
  constructor(parent, { id, label, sceneAt, onPick, onFollow, follow, pictures, mapName }, signal) {
    const about = `${label} The arrow keys pan, plus and minus zoom, and 0 fits.`;
    const canvas = el("canvas", { id, role: "img", tabindex: 0, "aria-label": about });
    const followToggle = el("input", { type: "checkbox" });
    Object.assign(this, { canvas, sceneAt, followToggle, signal });

    const move = (...how) => (this.#camera.move(...how), this.wake());
    const fit = () => ((this.#camera.held = false), this.wake());
    const click = (spot) => this.#targetAt(spot) && onPick(this.#targetAt(spot));
    const hover = (spot) => (canvas.title = this.#targetAt(spot)?.title ?? "");
    listenForGestures(canvas, { move, fit, click, hover });
    Object.assign(followToggle, { checked: follow, onchange: () => (fit(), onFollow()) });

    const button = (text, name, onclick) => Object.assign(el("button", { "aria-label": name }, text), { onclick });
    this.tools = el(
      "div.map-tools",
      pictures.length > 0 && this.#pictureChooser(pictures, mapName),
      onFollow && el("label.toggle", followToggle, "Follow squad"),
      button("+", "Zoom in", () => move(0, 0, ZOOM_STEP)),
      button("−", "Zoom out", () => move(0, 0, 1 / ZOOM_STEP)),
      button("Fit", "Fit", fit),
    );
    parent.replaceChildren(canvas, this.#legend, this.tools);
    const resizes = new ResizeObserver(() => this.wake());
    resizes.observe(canvas);
    signal.addEventListener("abort", () => resizes.disconnect());
  }

  /** Draw again, and go on drawing for so long. */
  wake(forMs = 0) {
    this.#awakeUntil = Math.max(this.#awakeUntil, performance.now() + forMs);
    if (this.#scheduled) return;
    this.#scheduled = true;
    requestAnimationFrame(() => {
      this.#scheduled = false;
      if (this.signal.aborted) return;
      const now = performance.now();
      if (now - this.#drawnAt < FRAME_MS || this.#draw(now) || now < this.#awakeUntil) this.wake();
    });
  }

  /** A match that does not say which map it is on may have it in its id. */
  #pictureChooser(pictures, mapName) {
    const options = pictures.map(({ name }) => el("option", name));
    const chooser = el("select", { "aria-label": "Background" }, el("option", "No background"), options);
    const named = pictures.filter(({ name }) => mapName?.toLowerCase().includes(name.toLowerCase()));
    chooser.selectedIndex = 1 + pictures.indexOf(least(named, ({ name }) => -name.length));
    chooser.onchange = () => {
      const { url, bounds } = pictures[chooser.selectedIndex - 1] ?? {};
      this.#picture = url && { bounds, image: Object.assign(new Image(), { src: url, onload: () => this.wake() }) };
      this.wake();
    };
    chooser.onchange();
    return chooser;
  }

  #targetAt(spot) {
    const near = this.#targets.filter(({ at }) => distance(at, spot) < REACH_PX);
    return least(near, ({ at, radius = 0 }) => distance(at, spot) - radius);
  }

  /** Return whether the camera is still moving. */
  #draw(now) {
    this.#drawnAt = now;
    const { squads: all = [], fire = [], deaths = [], pins = [], focus = [], sides, mirrored } = this.sceneAt(now);
    const [pen, camera] = [blank(this.canvas), this.#camera];
    const squads = all.filter(({ units }) => units.length);
    const chosen = this.followToggle.checked && squads.find((squad) => squad.chosen);
    const followed = chosen ? squads.filter(({ key }) => key === chosen.key || key === chosen.target) : squads;
    const standing = followed.flatMap(({ units }) => units.map(({ trail }) => trail.at(-1)));
    const inView = focus.length && this.followToggle.checked ? focus : [...standing, ...deaths];
    if (!inView.length || !this.canvas.clientWidth) return false;

    const isMoving = camera.frame(inView, this.canvas.clientWidth, this.canvas.clientHeight, mirrored, now);
    for (const squad of squads) {
      squad.paths = squad.units.map(({ trail }) => trail.map((point) => camera.toScreen(point)));
      squad.spots = squad.paths.map((path) => path.at(-1));
    }
    if (this.#picture) drawPicture(pen, this.#picture, camera);
    drawGrid(pen, camera);
    for (const squad of squads) drawTrails(pen, squad);
    const arrows = [];
    for (const squad of squads) {
      const target = squads.find(({ key }) => key === squad.target);
      if (squad.tactic) arrows.push(...drawTactic(pen, squad, target));
      drawSlots(pen, squad, camera);
    }
    for (const squad of squads) drawUnits(pen, squad, camera);
    this.#showLegend(sides, squads, fire, pins);
    const covered = [...drawFire(pen, fire, camera), ...[this.#legend, this.tools].map(boxOf)];
    const tags = drawTags(pen, squads, arrows, covered, camera);
    drawNames(pen, squads, [...tags, ...covered], camera);
    const units = squads.flatMap(({ key, name, units, spots }) =>
      spots.map((at, n) => ({ key, at, title: `${units[n].name}, ${name}` })),
    );
    this.#targets = [...tags, ...units, ...drawDeaths(pen, deaths, camera), ...drawPins(pen, pins, camera)];
    return isMoving;
  }

  /** A symbol is explained from when it first appears. */
  #showLegend(sides, squads, fire, pins) {
    const units = squads.flatMap((squad) => squad.units);
    for (const { kind } of fire) this.#symbols.add(kind);
    if (units.some(({ slot }) => slot)) this.#symbols.add("slot");
    if (units.some(({ out }) => out)) this.#symbols.add("out of position");
    if (pins.length) this.#symbols.add("fight");
    show(
      this.#legend,
      [...sides].map(([team, look]) => el("li", teamName(team, look))),
      [...this.#symbols].map((name) => el("li", el("i.symbol", { "data-symbol": name }), name)),
    );
  }
}

const boxOf = (node) => ({ x: node.offsetLeft, y: node.offsetTop, w: node.offsetWidth, h: node.offsetHeight });

/** A cleared context that counts in CSS pixels. */
function blank(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const pen = canvas.getContext("2d");
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}
