// Fire, kills and tactics on the map.

import { stroke } from "./drawing.js";
import { tactic } from "./symbols.js";

const FIRE = {
  shot: { colour: "#fde68a", width: 0.7, lastsS: 1.5 },
  hit: { colour: "#fdba74", width: 1.3, lastsS: 2 },
  kill: { colour: "#f87171", width: 2, lastsS: 8 },
};
const CROSS_PX = 6;
const ARROW = { clearPx: 14, headPx: 11 };

export const FIRE_LASTS_S = FIRE.kill.lastsS;

/** Each has a `kind`, an `age` in seconds, and a `source` and a `target` where those are known. */
export function drawFire(pen, fire, camera) {
  for (const { kind, age, source, target } of fire) {
    const { colour, width, lastsS } = FIRE[kind];
    const [from, to] = [source, target].map((point) => point && camera.toScreen(point));
    pen.globalAlpha = Math.max(0, 1 - age / lastsS) * (kind === "shot" ? 0.6 : 1);
    if (from && to) stroke(pen, colour, width, [[from, to]]);
    else if (from) stroke(pen, colour, width, star(from, 1.5 * CROSS_PX, 4));
    if (to && kind === "kill") stroke(pen, colour, 2.5, star(to, CROSS_PX, 2));
  }
  pen.globalAlpha = 1;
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
    ends = arrow(pen, colour, ...pairs.reduce((a, b) => (distance(...a) < distance(...b) ? a : b)));
  } else {
    const centre = [0, 1].map((axis) => squad.spots.reduce((sum, spot) => sum + spot[axis], 0) / squad.spots.length);
    const reaches = squad.spots.map((spot) => distance(spot, centre)).sort((a, b) => a - b);
    Object.assign(pen, { strokeStyle: colour, lineWidth: 2 });
    pen.beginPath();
    pen.arc(...centre, reaches[Math.floor(0.75 * reaches.length)] + ARROW.clearPx, 0, 2 * Math.PI);
    pen.stroke();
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

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

const along = ([x, y], angle, length) => [x + length * Math.cos(angle), y + length * Math.sin(angle)];

const star = (centre, radius, lines) =>
  Array.from({ length: lines }, (_, n) => Math.PI * (0.25 + n / lines)).map((angle) => [
    along(centre, angle, radius),
    along(centre, angle, -radius),
  ]);
