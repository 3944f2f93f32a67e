// The image that the networks classify, one channel at a time.

import { el, empty, show } from "../dom.js";
import { counted, duration, percent } from "../format.js";
import { tacticNotes } from "../map/evidence.js";
import { formationName, teamName } from "../map/symbols.js";

const KINDS = {
  aligned: {
    about: "turned so that the squad moves up",
    channels: ["units", "sideways", "forward", "size", "heading"],
  },
  arrows: { about: "a fixed patch of ground", channels: ["units", "shafts", "heads"] },
};

/** `raster` is undefined until it has come, and null if there is none. */
export function showRaster(panel, match, raster) {
  const squad = match.chosen;
  if (!squad) return show(panel, empty("No squad to show"));
  const heading = el(
    "div.reading",
    teamName(squad.name, squad.look),
    squad.silent ? lastSeen(squad, match) : reading(squad, match),
  );
  const notes =
    !squad.silent &&
    tacticNotes(
      squad,
      match.live.filter(({ silent }) => !silent),
      ({ since }) => squad.ts - since,
    );
  if (raster === undefined || squad.gone) return show(panel, heading, notes);
  if (!raster)
    return show(panel, heading, notes, empty("Too few units", "The networks look at squads of three or more."));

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
  show(panel, el("div.lead", units, heading), notes, el("div.channels", others), caption);
  panel.querySelectorAll("canvas").forEach((canvas, index) => paint(canvas, raster.channels[index], index > 0));
}

const lastSeen = (squad, match) => [
  el("b", match.absence(squad)),
  el("p.quiet", `Last heard from ${duration(squad.silentS)} ago, when it read as ${squad.label}.`),
];

/** A squad that has an order is measured against that, whatever it is in. */
function reading({ label, confidence, units, ts, since, fit, order, slots }, match) {
  const strays = slots.filter(({ out }) => out).map(({ id, off_m: m }) => `${match.nameOf(id)} (${Math.round(m)} m)`);
  const ordered = order === null ? "" : order === label ? "As ordered. " : `Ordered into ${order}. `;
  return [
    formationName(label),
    el("p", `${percent(confidence)} confident`),
    el("p.quiet", `${counted(units.length, "unit")}, held ${duration(ts - since)}`),
    el(
      "p.quiet",
      ordered,
      fit !== null && `${percent(fit)} are in their slots${order && order !== label ? " for that" : ""}.`,
    ),
    strays.length > 0 && el("p.strays", `Out of position: ${strays.join(", ")}`),
  ];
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
