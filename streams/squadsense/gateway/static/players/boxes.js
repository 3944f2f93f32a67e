// Box plots of a player's scores by role, mode and map, on one logarithmic scale.

import { between, el, empty } from "../dom.js";
import { counted, figure } from "../format.js";
import { folded } from "../styles/folded.js";

const KEY =
  "A box holds the middle half of the scores, with the median across it, and the line reaches the rest but for " +
  "outliers. ◆ is where the average player’s median would be in the same matches. ▲ and ▼ say that they are above or " +
  "below that by more than chance, and one, two or three stars mean p < 0.05, 0.01 or 0.001.";

const score = (log) => figure(Math.exp(log));

export function boxPlots(boxes) {
  if (!boxes.length) return empty("No scores yet");
  const low = Math.min(...boxes.map((box) => Math.min(box.low, box.average)));
  const range = Math.max(...boxes.map((box) => Math.max(box.high, box.average))) - low || 1;
  const plot = (box) => boxPlot(box, (log) => (log - low) / range);
  const axis = () =>
    el(
      "div.axis",
      [0, 0.5, 1].map((share) => el("span", score(low + share * range))),
    );

  const [overall, ...features] = boxes;
  const kinds = [...new Set(features.map(({ kind }) => kind))];
  const group = (title, members) => {
    const plots = [overall, ...members.sort((a, b) => b.matches - a.matches)].map(plot);
    return el("div", el("h3", title), axis(), folded(plots, "less played"));
  };
  const groups = kinds.map((kind) =>
    group(
      `By ${kind}`,
      features.filter((box) => box.kind === kind),
    ),
  );
  return [el("div.boxes", groups.length ? groups : group("All matches", [])), el("p.quiet", KEY)];
}

function boxPlot({ name, matches, low, q1, median, q3, high, average, lead, stars }, place) {
  const words =
    `${counted(matches, "match", "matches")}: median ${score(median)}, middle half ${score(q1)} to ${score(q3)}, ` +
    `average player ${score(average)}`;
  const mark = (part, from, to = from) => el(`i.${part}`, { style: between(place(from), place(to)) });
  return el(
    "li.box",
    el("span.name", { title: name }, name, el("small", String(matches))),
    el("span.track", { role: "img", title: words }, [
      mark("whisker", low, high),
      mark("quartiles", q1, q3),
      mark("median", median),
      mark("average", average),
    ]),
    el(`span.stars.${lead < 0 ? "down" : "up"}`, stars > 0 && (lead < 0 ? "▼" : "▲"), "★".repeat(stars)),
  );
}
