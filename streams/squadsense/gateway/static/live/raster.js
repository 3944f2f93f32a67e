// The image that the networks classify, one channel at a time.

import { cut, el, empty, show } from "../dom.js";
import { counted, duration, percent } from "../format.js";
import { nameOf } from "../map/lanes.js";
import { formationName, tactic, tacticWords, teamMark } from "../map/symbols.js";

const KINDS = {
  aligned: {
    about: "turned so that the squad moves up",
    channels: ["units", "sideways", "forward", "size", "heading"],
  },
  arrows: { about: "a fixed patch of ground", channels: ["units", "shafts", "heads"] },
};

/** `raster` is undefined until it has come, and null if there is none. */
export function showRaster(panel, squad, raster) {
  if (!squad) return show(panel, empty("No squad to show"));
  const heading = el(
    "div.reading",
    el("p.name", teamMark(squad.side), cut(squad.name)),
    formationName(squad.label),
    el("p", `${percent(squad.confidence)} confident`),
    el("p.quiet", `${counted(squad.units.length, "unit")}, held ${duration(squad.ts - squad.since)}`),
    squad.fit !== null && el("p.quiet", `${percent(squad.fit)} in their slots${squad.order ? `, as ordered` : ""}`),
    squad.tactic && tacticNote(squad.tactic),
  );
  if (raster === undefined || squad.gone) return show(panel, heading);
  if (!raster) return show(panel, heading, empty("Too few units", "The networks look at squads of three or more."));

  const { about = raster.kind, channels: names = [] } = KINDS[raster.kind] ?? {};
  const [units, ...others] = raster.channels.map((_, index) => {
    const name = names[index] ?? `channel ${index + 1}`;
    const size = { width: raster.pixels, height: raster.pixels };
    return el(
      "figure",
      el("canvas", { ...size, role: "img", "aria-label": `Raster: ${name}` }),
      el("figcaption", name),
    );
  });
  const caption = el("p.quiet", `${raster.pixels} × ${raster.pixels} pixels, ${about}.`);
  show(panel, el("div.lead", units, heading), el("div.channels", others), caption);
  panel.querySelectorAll("canvas").forEach((canvas, index) => paint(canvas, raster.channels[index], index > 0));
}

function tacticNote({ label, phase, against, evidence }) {
  const facts = Object.entries(evidence).map(([name, value]) => `${name} ${value}`);
  const name = el("b", { style: `color: ${tactic(label).colour}` }, tacticWords({ label, phase }));
  return el("p", { title: facts.join("\n") }, name, against && ` against ${nameOf(against)}`);
}

/** A signed channel has grey for zero, and is darker below it. */
function paint(canvas, encoded, signed) {
  const values = Int8Array.from(atob(encoded), (byte) => byte.charCodeAt(0));
  const [zero, one] = signed
    ? [
        [62, 74, 92],
        [235, 245, 255],
      ]
    : [
        [8, 12, 18],
        [130, 255, 230],
      ];
  const image = new ImageData(canvas.width, canvas.height);
  values.forEach((value, pixel) => {
    const colour = zero.map((level, rgb) => level + ((one[rgb] - level) * value) / 127);
    image.data.set([...colour, 255], 4 * pixel);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
}
