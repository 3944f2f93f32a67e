// Box plots of a player's scores by role, mode and map, on one logarithmic scale.

import { between, el, empty } from "../dom.js";
import { counted, figure } from "../format.js";

const MOST_PLAYED = 9;
const KEY =
  "A box holds the middle half of the scores, with the median across it. ◆ is the average player in the same " +
  "matches. Stars mark a significant difference from them: p < 0.05, 0.01, 0.001.";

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
    const plots = members.sort((a, b) => b.matches - a.matches).map(plot);
    const rest = plots.splice(MOST_PLAYED);
    const more = rest.length > 0 && el("details", el("summary", `${rest.length} less played`), el("ul", rest));
    return el("div", el("h3", title), el("ul", plot(overall), plots), axis(), more);
  };
  const groups = kinds.map((kind) =>
    group(
      `By ${kind}`,
      features.filter((box) => box.kind === kind),
    ),
  );
  return [el("div.boxes", groups.length ? groups : group("All matches", [])), el("p.quiet", KEY)];
}

function boxPlot({ name, matches, low, q1, median, q3, high, average, stars }, place) {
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
    el("span.stars", "★".repeat(stars)),
  );
}
