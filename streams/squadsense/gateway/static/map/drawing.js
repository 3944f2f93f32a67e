// The ground, the units and their names. A squad's `paths` and `spots` are its trails and units in pixels.

import { percent, shortened } from "../format.js";
import { clamp, least, middle } from "./geometry.js";
import { formation, tactic, tacticWords } from "./symbols.js";

const FONT = getComputedStyle(document.body).fontFamily;
export const INK = { grid: "#8aa4c814", quiet: "#9aa8ba", text: "#e8eef6", tag: "#0b1017e6", edge: "#334155" };
const OUT = "#fcd34d";
const SILENT_ALPHA = 0.4;
const PICTURE_ALPHA = 0.55;
const GRID_PX = 45;
const TRAIL_SHADES = 6;
const TAG = { height: 38, gap: 12, areaEach: 60_000 };
const MOST_NAMED = 60; // with more units than this in view, only those of the chosen squad are named

/** Each shape's corners, as the angle of the first, how many there are, and how far they reach. */
const POLYGONS = { diamond: [0, 4, 1.3], square: [45, 4, 1.25], triangle: [-90, 3, 1.4], pentagon: [-90, 5, 1.2] };

export const line = (x1, y1, x2, y2) => [
  [x1, y1],
  [x2, y2],
];

export const along = ([x, y], angle, length) => [x + length * Math.cos(angle), y + length * Math.sin(angle)];

export const overlap = (a, b) => a.x < b.x + b.w && b.x < a.x + a.w && a.y < b.y + b.h && b.y < a.y + a.h;

export const isInView = ([x, y], { width, height }) => x >= 0 && x <= width && y >= 0 && y <= height;

const boxAround = ([x, y]) => ({ x: x - 4, y: y - 4, w: 8, h: 8 });

export function stroke(pen, colour, width, lines) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width });
  pen.beginPath();
  for (const [start, ...rest] of lines) {
    pen.moveTo(...start);
    for (const point of rest) pen.lineTo(...point);
  }
  pen.stroke();
}

export function ring(pen, colour, width, centre, radius) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width });
  pen.beginPath();
  pen.arc(...centre, radius, 0, 2 * Math.PI);
  pen.stroke();
}

export const measure = (pen, text, font) => Object.assign(pen, { font: `${font} ${FONT}` }).measureText(text).width;

/** Words with a dark edge, so that they can be read on a picture. Returns their width. */
export function write(pen, text, x, y, colour, font) {
  const width = measure(pen, text, font);
  Object.assign(pen, { fillStyle: colour, strokeStyle: INK.tag, lineWidth: 3, lineJoin: "round" });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
  return width;
}

/** `bounds` are the least x and z that the picture shows, and then the greatest. */
export function drawPicture(pen, { image, bounds: [x1, z1, x2, z2] }, camera) {
  if (!image.naturalWidth) return;
  const [[left, y1], [right, y2]] = [camera.toScreen({ x: x1, z: z1 }), camera.toScreen({ x: x2, z: z2 })];
  pen.globalAlpha = PICTURE_ALPHA;
  pen.drawImage(image, left, Math.min(y1, y2), right - left, Math.abs(y2 - y1));
  pen.globalAlpha = 1;
}

/** Lines a round number of metres apart, and a ruler that says how many. */
export function drawGrid(pen, camera) {
  const { width, height, scale } = camera;
  const decade = 10 ** Math.floor(Math.log10(GRID_PX / scale));
  const metres = [1, 2, 5, 10].map((n) => n * decade).find((n) => n * scale >= GRID_PX);
  const step = metres * scale;
  const [originX, originY] = camera.toScreen({ x: 0, z: 0 });
  const lines = [];
  for (let x = originX % step; x < width; x += step) lines.push(line(x, 0, x, height));
  for (let y = originY % step; y < height; y += step) lines.push(line(0, y, width, y));
  stroke(pen, INK.grid, 1, lines);

  const [left, right, y] = [16, 16 + step, height - 16];
  stroke(pen, INK.quiet, 1, [[...line(left, y - 5, left, y), ...line(right, y, right, y - 5)]]);
  write(pen, metres < 1000 ? `${metres} m` : `${metres / 1000} km`, left + 6, y - 6, INK.quiet, "12px");
}

export function drawTrails(pen, { paths, look }) {
  for (let shade = 0; shade < TRAIL_SHADES; shade++) {
    const cut = (path, n) => Math.floor(((path.length - 1) * n) / TRAIL_SHADES);
    const parts = paths.map((path) => path.slice(cut(path, shade), cut(path, shade + 1) + 1));
    pen.globalAlpha = 0.1 + (0.45 * shade) / TRAIL_SHADES;
    stroke(pen, look.colour, 1.5, parts);
  }
  pen.globalAlpha = 1;
}

const unitRadius = ({ scale }) => clamp(1.4 * scale, 3.5, 7);

/** A ring at each slot, and a line to it from a unit that is out of position. */
export function drawSlots(pen, { units, spots }, camera) {
  units.forEach(({ slot, out }, n) => {
    if (!slot) return;
    if (out) stroke(pen, OUT, 1, [[spots[n], camera.toScreen(slot)]]);
    ring(pen, out ? OUT : INK.quiet, 1, camera.toScreen(slot), unitRadius(camera) + 3);
  });
}

export function drawMark(pen, { colour, shape }, spot, radius) {
  const [first, corners, reach] = POLYGONS[shape] ?? [];
  pen.fillStyle = colour;
  pen.beginPath();
  if (!corners) pen.arc(...spot, radius, 0, 2 * Math.PI);
  for (let n = 0; n < corners; n++)
    pen.lineTo(...along(spot, 2 * Math.PI * (first / 360 + n / corners), reach * radius));
  pen.closePath();
  pen.fill();
  pen.stroke();
}

export function drawUnits(pen, { spots, look, chosen, silent }, camera) {
  const edge = chosen ? { strokeStyle: INK.text, lineWidth: 2 } : { strokeStyle: INK.tag, lineWidth: 1 };
  Object.assign(pen, { globalAlpha: silent ? SILENT_ALPHA : 1, ...edge });
  for (const spot of spots) drawMark(pen, look, spot, unitRadius(camera));
  pen.globalAlpha = 1;
}

/** Each player's name, where there is room beside them. Anyone who is out of position is always named. */
export function drawNames(pen, squads, boxes, camera) {
  const units = squads
    .flatMap(({ units, spots, chosen }) => units.map((unit, n) => ({ ...unit, chosen, spot: spots[n] })))
    .filter(({ spot }) => isInView(spot, camera));
  const taken = [...boxes, ...units.map(({ spot }) => boxAround(spot))];
  const interest = ({ out, chosen }) => 2 * Boolean(out) + chosen;
  const named = units.filter((unit) => units.length <= MOST_NAMED || interest(unit));
  for (const { name, out, chosen, spot } of named.sort((a, b) => interest(b) - interest(a))) {
    const [text, gap] = [shortened(name), unitRadius(camera) + 5];
    const w = measure(pen, text, "11px");
    const sides = [spot[0] + gap, spot[0] - gap - w].map((x) => ({ x, y: spot[1] - 6, w, h: 12 }));
    const whole = sides.filter(({ x }) => x >= 0 && x + w <= camera.width);
    const box = whole.find((side) => !taken.some((other) => overlap(side, other))) ?? (out && (whole[0] ?? sides[0]));
    if (!box) continue;
    taken.push(box);
    write(pen, text, box.x, box.y + 10, out ? OUT : chosen ? INK.text : INK.quiet, "11px");
  }
}

/** A tag by each squad in view, clear of `boxes` and, where there is room, of units and `points`. Returns the tags. */
export function drawTags(pen, squads, points, boxes, camera) {
  const units = [...squads.flatMap(({ spots }) => spots), ...points].map(boxAround);
  const most = 2 + (camera.width * camera.height) / TAG.areaEach;
  const tags = [];
  const interest = (squad) => 4 * squad.chosen + 2 * Boolean(squad.tactic) + (squad.label !== "none");
  const seen = squads.filter(({ label, spots }) => label && spots.some((spot) => isInView(spot, camera)));
  const tagged = seen.filter((squad) => seen.length <= most || interest(squad));
  for (const squad of tagged.sort((a, b) => interest(b) - interest(a)).slice(0, most)) {
    const [name, spots] = [shortened(squad.name), squad.spots.filter((spot) => isInView(spot, camera))];
    const w = 18 + Math.max(measure(pen, name, "11px"), measure(pen, saying(squad).slice(1).join(" "), "600 13px"));
    const free = placesAround(spots, w, camera).filter((box) => ![...tags, ...boxes].some((tag) => overlap(box, tag)));
    const box = free.find((box) => !units.some((unit) => overlap(box, unit))) ?? free[0];
    if (!box) continue;
    tags.push({ ...box, key: squad.key, at: [box.x + box.w / 2, box.y + box.h / 2] });
    drawTag(pen, squad, name, box);
  }
  return tags;
}

/** Above, below, right and left of the outermost units, each with the unit that it points to. */
function placesAround(spots, w, { width, height }) {
  const { height: h, gap } = TAG;
  return [...line(0, -1, 0, 1), ...line(1, 0, -1, 0)].map(([dx, dy]) => {
    const unit = least(spots, ([x, y]) => -x * dx - y * dy);
    const x = dx ? unit[0] + dx * (gap + w / 2) : middle(spots)[0];
    const y = dy ? unit[1] + dy * (gap + h / 2) : middle(spots)[1];
    return { x: clamp(x - w / 2, 4, width - w - 4), y: clamp(y - h / 2, 4, height - h - 4), w, h, unit };
  });
}

/** A colour, what the squad is doing, and how sure that is. A tactic is bigger news than a formation. */
function saying(squad) {
  const sureness = ({ corrected, confidence }) => (corrected ? "corrected" : percent(confidence));
  if (squad.silent) return [INK.quiet, "silent", ""];
  if (squad.tactic) return [tactic(squad.tactic.label).colour, tacticWords(squad.tactic), sureness(squad.tactic)];
  return [formation(squad.label).colour, squad.label, sureness(squad)];
}

function drawTag(pen, squad, name, { x, y, w, h, unit }) {
  const [colour, words, sureness] = saying(squad);
  stroke(pen, squad.chosen ? INK.text : INK.edge, 1, [[[clamp(unit[0], x, x + w), clamp(unit[1], y, y + h)], unit]]);
  pen.fillStyle = INK.tag;
  pen.beginPath();
  pen.roundRect(x, y, w, h, 6);
  pen.fill();
  pen.stroke();
  write(pen, name, x + 9, y + 15, squad.look.colour, "11px");
  const after = write(pen, `${words} `, x + 9, y + 30, colour, "600 13px");
  write(pen, sureness, x + 9 + after, y + 30, INK.text, "13px");
}
