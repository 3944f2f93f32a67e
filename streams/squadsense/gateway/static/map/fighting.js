// Fire, kills and tactics on the map.

import { figure, shortened } from "../format.js";
import { along, drawMark, INK, isInView, measure, overlap, ring, stroke, write } from "./drawing.js";
import { clamp, distance, least, metresApart, middle } from "./geometry.js";
import { tactic } from "./symbols.js";

const FIRE = {
  shot: { colour: "#fde68a", width: 0.7, lastsS: 1.5 },
  hit: { colour: "#fdba74", width: 1.3, lastsS: 2 },
  kill: { colour: "#e8eef6", width: 2.5, lastsS: 8 },
};
const CROSS_PX = 6;
const PIN_PX = 10;
const ARROW = { clearPx: 14, headPx: 11 };

export const FIRE_LASTS_S = FIRE.kill.lastsS;

/**
 * Each has a `kind`, an `age` in seconds, and a `source` and a `target` where those are known. A kill is drawn in the
 * `look` of the side that made it, and says who it was `by`, and from how far. Returns where those words went.
 */
export function drawFire(pen, fire, camera) {
  const captions = [];
  for (const { kind, age, source, target, look, by, chosen } of fire.toSorted((a, b) => !a.chosen - !b.chosen)) {
    const { colour: plain, width, lastsS } = FIRE[kind];
    const colour = look?.colour ?? plain;
    const [from, to] = [source, target].map((point) => point && camera.toScreen(point));
    pen.globalAlpha = chosen ? 1 : clamp(1 - (age / lastsS) ** 2, 0, 1) * (kind === "shot" ? 0.6 : 1);
    if (from && to) stroke(pen, colour, width, [[from, to]]);
    else if (from) stroke(pen, colour, width, star(from, 1.5 * CROSS_PX, 4));
    if (kind !== "kill" || !to) continue;
    stroke(pen, plain, 2.5, star(to, CROSS_PX, 2));
    if (chosen) ring(pen, plain, 2, to, 3 * CROSS_PX);
    if (!from || !isInView(to, camera)) continue;
    const words = [by && shortened(by, 34), `${figure(metresApart(source, target))} m`].filter(Boolean).join(" · ");
    const [[x, y], w] = [middle([from, to]), measure(pen, words, "600 12px")];
    const box = { x: clamp(x + 10, 4, camera.width - w - 4), y: clamp(y - 24, 4, camera.height - 18), w, h: 14 };
    if (captions.some((other) => overlap(box, other))) continue;
    captions.push(box);
    write(pen, words, box.x, box.y + 11, colour, "600 12px");
  }
  pen.globalAlpha = 1;
  return captions;
}

/** Each is where someone fell, in their side's `look`. Returns them with their places on the canvas. */
export function drawDeaths(pen, deaths, camera) {
  const placed = deaths.map((death) => ({ ...death, at: camera.toScreen(death) }));
  Object.assign(pen, { strokeStyle: INK.tag, lineWidth: 1, globalAlpha: 0.85 });
  for (const { look, at } of placed) drawMark(pen, look, at, deaths.length > 150 ? 3.5 : 4.5);
  pen.globalAlpha = 1;
  return placed;
}

/** Each is a `number` above a place. Returns them with their places on the canvas. */
export function drawPins(pen, pins, camera) {
  const heads = [];
  return pins.map((pin) => {
    const foot = camera.toScreen(pin);
    const around = [0, 1, -1, 2, -2].map((turn) => along(foot, 1.1 * turn - Math.PI / 2, 2.5 * PIN_PX));
    const at = around.find((spot) => heads.every((head) => distance(head, spot) > 2 * PIN_PX)) ?? around[0];
    const [[x], text] = [at, String(pin.number)];
    heads.push(at);
    stroke(pen, INK.text, 1.5, [[foot, at]]);
    drawMark(pen, { colour: INK.tag }, at, PIN_PX);
    write(pen, text, x - measure(pen, text, "600 12px") / 2, at[1] + 4, INK.text, "600 12px");
    return { ...pin, at, radius: PIN_PX };
  });
}

/**
 * An arrow between the two squads' nearest units. A squad that fortifies, or has no target in view, is circled.
 * Returns points that a tag should keep clear of.
 */
export function drawTactic(pen, squad, target) {
  const { colour } = tactic(squad.tactic.label);
  pen.setLineDash(squad.tactic.phase === "set" ? [7, 5] : []);
  let ends = [];
  if (target && squad.tactic.label !== "fortify") {
    const pairs = squad.spots.flatMap((from) => target.spots.map((to) => [from, to]));
    ends = arrow(pen, colour, ...least(pairs, (pair) => distance(...pair)));
  } else {
    const centre = middle(squad.spots);
    const reaches = squad.spots.map((spot) => distance(spot, centre)).sort((a, b) => a - b);
    ring(pen, colour, 2, centre, reaches[Math.floor(0.75 * reaches.length)] + ARROW.clearPx);
  }
  pen.setLineDash([]);
  return ends;
}

function arrow(pen, colour, from, to) {
  const angle = Math.atan2(to[1] - from[1], to[0] - from[0]);
  const clear = Math.min(ARROW.clearPx, distance(from, to) / 4);
  const tip = along(to, angle, -clear);
  stroke(pen, colour, 2.5, [[along(from, angle, clear), tip]]);
  pen.setLineDash([]);
  stroke(pen, colour, 2.5, [[along(tip, angle - 0.45, -ARROW.headPx), tip, along(tip, angle + 0.45, -ARROW.headPx)]]);
  return [along(from, angle, 2 * clear), along(tip, angle, -ARROW.headPx)];
}

const star = (centre, radius, lines) =>
  Array.from({ length: lines }, (_, n) => Math.PI * (0.25 + n / lines)).map((angle) => [
    along(centre, angle, radius),
    along(centre, angle, -radius),
  ]);
