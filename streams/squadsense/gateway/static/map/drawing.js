// The marks on the map. A squad's `paths` and `spots` are its trails and units in pixels.

import { percent } from "../format.js";
import { formation, tactic, tacticWords, team } from "./symbols.js";

const FONT = getComputedStyle(document.body).fontFamily;
const INK = { grid: "#18222f", quiet: "#9aa8ba", text: "#e8eef6", tag: "#0b1017e6", edge: "#334155", out: "#fcd34d" };
const SILENT_ALPHA = 0.4;
const GRID_PX = 45;
const TRAIL_SHADES = 6;
const TAG = { height: 38, gap: 12, letters: 22, tail: 8, most: 12 };

const CORNERS = {
  diamond: [
    [0, -1.3],
    [1.3, 0],
    [0, 1.3],
    [-1.3, 0],
  ],
  square: [
    [-0.9, -0.9],
    [0.9, -0.9],
    [0.9, 0.9],
    [-0.9, 0.9],
  ],
  triangle: [
    [0, -1.3],
    [1.2, 1],
    [-1.2, 1],
  ],
};

export function stroke(pen, colour, width, lines) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width });
  pen.beginPath();
  for (const [start, ...rest] of lines) {
    pen.moveTo(...start);
    for (const point of rest) pen.lineTo(...point);
  }
  pen.stroke();
}

function write(pen, text, x, y, colour, font) {
  Object.assign(pen, { fillStyle: colour, font: `${font} ${FONT}` });
  pen.fillText(text, x, y);
  return pen.measureText(text).width;
}

/** Lines a round number of metres apart, and a ruler that says how many. */
export function drawGrid(pen, camera) {
  const { width, height, scale } = camera;
  const decade = 10 ** Math.floor(Math.log10(GRID_PX / scale));
  const metres = [1, 2, 5, 10].map((n) => n * decade).find((n) => n * scale >= GRID_PX);
  const step = metres * scale;
  const [originX, originY] = camera.toScreen({ x: 0, z: 0 });
  const lines = [];
  for (let x = originX % step; x < width; x += step)
    lines.push([
      [x, 0],
      [x, height],
    ]);
  for (let y = originY % step; y < height; y += step)
    lines.push([
      [0, y],
      [width, y],
    ]);
  stroke(pen, INK.grid, 1, lines);

  const [left, right, y] = [16, 16 + step, height - 16];
  stroke(pen, INK.quiet, 1, [
    [
      [left, y - 5],
      [left, y],
      [right, y],
      [right, y - 5],
    ],
  ]);
  write(pen, `${metres} m`, right + 8, y + 1, INK.quiet, "12px");
}

export function drawTrails(pen, { paths, side }) {
  for (let shade = 0; shade < TRAIL_SHADES; shade++) {
    const cut = (path, n) => Math.floor(((path.length - 1) * n) / TRAIL_SHADES);
    pen.globalAlpha = 0.1 + (0.45 * shade) / TRAIL_SHADES;
    stroke(
      pen,
      team(side).colour,
      1.5,
      paths.map((path) => path.slice(cut(path, shade), cut(path, shade + 1) + 1)),
    );
  }
  pen.globalAlpha = 1;
}

const unitRadius = ({ scale }) => Math.min(Math.max(1.4 * scale, 3.5), 7);

/** A ring where each unit should stand, and a line to it from one that is out of position. */
export function drawSlots(pen, { slots = [], spots }, camera) {
  slots.forEach((slot, n) => {
    const [at, colour] = [camera.toScreen(slot), slot.out ? INK.out : INK.quiet];
    stroke(pen, colour, 1, slot.out ? [[spots[n], at]] : []);
    pen.beginPath();
    pen.arc(...at, unitRadius(camera) + 3, 0, 2 * Math.PI);
    pen.stroke();
  });
}

export function drawUnits(pen, { spots, side, chosen, silent }, camera) {
  const { colour, shape } = team(side);
  const radius = unitRadius(camera);
  const edge = chosen ? { strokeStyle: INK.text, lineWidth: 2 } : { strokeStyle: INK.tag, lineWidth: 1 };
  Object.assign(pen, { fillStyle: colour, globalAlpha: silent ? SILENT_ALPHA : 1, ...edge });
  for (const [x, y] of spots) {
    pen.beginPath();
    if (shape === "circle") pen.arc(x, y, radius, 0, 2 * Math.PI);
    else for (const [dx, dy] of CORNERS[shape]) pen.lineTo(x + dx * radius, y + dy * radius);
    pen.closePath();
    pen.fill();
    pen.stroke();
  }
  pen.globalAlpha = 1;
}

/** A tag by each squad in view, clear of other tags and of units where there is room. Returns where they went. */
export function drawTags(pen, squads, obstacles, { width, height }) {
  const inView = ([x, y]) => x >= 0 && x <= width && y >= 0 && y <= height;
  const points = [...squads.flatMap(({ spots }) => spots), ...obstacles];
  const units = points.map(([x, y]) => ({ x: x - 4, y: y - 4, w: 8, h: 8 }));
  const tags = [];
  const interest = (squad) => 4 * squad.chosen + 2 * Boolean(squad.tactic) + (squad.label !== "none");
  const labelled = squads.filter((squad) => squad.label && (squads.length <= TAG.most || interest(squad)));
  for (const squad of labelled.sort((a, b) => interest(b) - interest(a))) {
    const spots = squad.spots.filter(inView);
    if (!spots.length || tags.length === TAG.most) continue;
    const [head, tail] = [squad.name.slice(0, TAG.letters - TAG.tail - 1), squad.name.slice(-TAG.tail)];
    const name = squad.name.length > TAG.letters ? `${head}…${tail}` : squad.name;
    const measure = (text, font) => Object.assign(pen, { font: `${font} ${FONT}` }).measureText(text).width;
    const w = 18 + Math.max(measure(name, "11px"), measure(`${saying(squad).words} 100%`, "600 13px"));
    const free = placesAround(spots, w, width, height).filter((box) => !tags.some((tag) => overlap(box, tag)));
    const box = free.find((box) => !units.some((unit) => overlap(box, unit))) ?? free[0];
    if (!box) continue;
    tags.push({ ...box, key: squad.key, at: [box.x + box.w / 2, box.y + box.h / 2] });
    drawTag(pen, squad, name, box);
  }
  return tags;
}

/** Above, below, right and left of the outermost units, each with the unit that it points to. */
function placesAround(spots, w, width, height) {
  const { height: h, gap } = TAG;
  const furthest = (dx, dy) => spots.reduce((a, b) => ((b[0] - a[0]) * dx + (b[1] - a[1]) * dy > 0 ? b : a));
  const middle = (axis) => spots.reduce((sum, spot) => sum + spot[axis], 0) / spots.length;
  const within = (value, limit) => Math.max(4, Math.min(value, limit - 4));
  return [
    [0, -1],
    [0, 1],
    [1, 0],
    [-1, 0],
  ].map(([dx, dy]) => {
    const unit = furthest(dx, dy);
    const x = dx ? unit[0] + dx * (gap + w / 2) : middle(0);
    const y = dy ? unit[1] + dy * (gap + h / 2) : middle(1);
    return { x: within(x - w / 2, width - w), y: within(y - h / 2, height - h), w, h, unit };
  });
}

const overlap = (a, b) => a.x < b.x + b.w && b.x < a.x + a.w && a.y < b.y + b.h && b.y < a.y + a.h;

/** A tactic is bigger news than a formation. */
function saying(squad) {
  if (squad.silent) return { words: "silent", colour: INK.quiet };
  if (squad.tactic) return { ...squad.tactic, ...tactic(squad.tactic.label), words: tacticWords(squad.tactic) };
  return { ...formation(squad.label), words: squad.label, confidence: squad.confidence };
}

function drawTag(pen, squad, name, { x, y, w, h, unit }) {
  const { words, colour, confidence } = saying(squad);
  const edge = squad.chosen ? INK.text : INK.edge;
  const nearest = [Math.max(x, Math.min(unit[0], x + w)), Math.max(y, Math.min(unit[1], y + h))];
  stroke(pen, edge, 1, [[nearest, unit]]);
  pen.fillStyle = INK.tag;
  pen.beginPath();
  pen.roundRect(x, y, w, h, 6);
  pen.fill();
  pen.stroke();
  write(pen, name, x + 9, y + 15, team(squad.side).colour, "11px");
  const after = write(pen, `${words} `, x + 9, y + 30, colour, "600 13px");
  if (!squad.silent) write(pen, percent(confidence), x + 9 + after, y + 30, INK.text, "13px");
}
