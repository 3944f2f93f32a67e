// Each side's strength over time. A click opens the playback there.

import { between, el } from "../dom.js";
import { duration, figure } from "../format.js";
import { clamp } from "../map/geometry.js";
import { axis } from "../map/lanes.js";
import { teamName } from "../map/symbols.js";

/** `lines` have a `colour` and `points`, which are `[x, y]` from 0 to 1 with y upwards. */
export function lineChart(lines, label) {
  const path = (points) =>
    `M${points.map(([x, y]) => `${(1000 * x).toFixed(1)} ${(1000 * (1 - y)).toFixed(1)}`).join("L")}`;
  const drawn = lines.map(({ colour, points, filled }) => [
    filled && el("path", { d: `${path(points)}V1000H${1000 * points[0][0]}Z`, fill: colour, opacity: 0.1 }),
    el("path.line", { d: path(points), stroke: colour }),
  ]);
  return el("svg", { viewBox: "0 0 1000 1000", preserveAspectRatio: "none", role: "img", "aria-label": label }, drawn);
}

/** The least round number that is at least this, and can be halved. */
export function roundUp(value) {
  const step = value > 40 ? 10 ** Math.floor(Math.log10(value / 4)) * (value > 100 && value <= 400 ? 2 : 1) : 2;
  return step * Math.max(1, Math.ceil(value / step));
}

export const scale = (...marks) =>
  el(
    "div.scale",
    { "aria-hidden": true },
    marks.map((mark) => el("span", mark)),
  );

/** Where the dead come back, the number in play says little, so the chart can count deaths instead. */
export function strengthChart({ review, sides, link }, clock, swing, ofDeaths) {
  const share = (round, ts) => clock.elapsed(round, ts) / (clock.length || 1);
  const series = [...Map.groupBy(review.strength, ({ team }) => team)].map(([team, parts]) => {
    const inPlay = parts.flatMap(({ round, ts, in_play: counts }) => ts.map((at, n) => [share(round, at), counts[n]]));
    const deaths = review.kills.filter(({ victim }) => victim?.team === team).map(({ round, ts }) => share(round, ts));
    const steps = ofDeaths ? [[0, 0], ...deaths.flatMap((x, n) => [n, n + 1].map((count) => [x, count]))] : inPlay;
    return { team, steps: steps.sort((a, b) => a[0] - b[0]) };
  });
  const top = roundUp(Math.max(...series.flatMap(({ steps }) => steps.map(([, count]) => count))));
  const lines = series.map(({ team, steps }) => {
    const points = [...steps, [1, steps.at(-1)[1]]].map(([x, count]) => [x, count / top]);
    return { colour: sides.of(team).colour, points, filled: true };
  });
  const summary = series.map(
    ({ team, steps }) => `${team ?? "Everyone"}: ${steps[0][1]} at the start, ${steps.at(-1)[1]} at the end.`,
  );
  const band = swing && between(swing.first.at / clock.length, swing.last.at / clock.length);
  const [cursor, readout] = [el("i.cursor", { hidden: "" }), el("p.readout")];
  const plot = el(
    "a.chart",
    { href: link(...clock.moment(0)) },
    band &&
      el(
        "i.band",
        { style: band, "data-left": swing.first.at > clock.length / 2 },
        el("span", review.winner === null ? "Biggest swing" : "Turning point"),
      ),
    clock.rounds.slice(1).map(({ offset }) => el("i.divider", { style: `left: ${(100 * offset) / clock.length}%` })),
    lineChart(lines, summary.join(" ")),
    cursor,
  );
  const point = (x) => {
    const counts = series.map(({ team, steps }) => {
      const [, count] = steps.findLast(([at]) => at <= x) ?? steps[0];
      return el("span", teamName(team ?? "Everyone", sides.of(team)), el("b", figure(count)));
    });
    readout.replaceChildren(...counts, el("span.quiet", `at ${clock.words(...clock.moment(x * clock.length))}`));
  };
  plot.onpointermove = plot.onpointerdown = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    const x = clamp((clientX - left) / width, 0, 1);
    plot.href = link(...clock.moment(x * clock.length));
    Object.assign(cursor, { hidden: false }).style.left = `${100 * x}%`;
    point(x);
  };
  point(1);
  const times = axis([0, 0.25, 0.5, 0.75, 1].map((x) => duration(x * clock.length)));
  return [readout, el("div.graph", scale(top, top / 2, 0), plot, times)];
}
