// Each job's figures since the page was opened, drawn by uPlot.

import { card, el } from "../dom.js";
import { figure } from "../format.js";

const KEPT_S = 300;
const GAP_S = 10;
const SHORTEST_S = 30;
const LOWEST_TOP = 10; // so that a lag of two records does not look like an outage
const HEIGHT = 170;
const LINES = [{ stroke: "#5eead4" }, { stroke: "#fcd34d", dash: [6, 4] }];
const AXIS = {
  font: `12px ${getComputedStyle(document.body).fontFamily}`,
  stroke: "#9aa8ba",
  grid: { stroke: "#1e2a39", width: 1 },
  ticks: { show: false },
};

const sum = (values) => values.reduce((a, b) => a + b);
const most = (values) => Math.max(...values);

// Each is a title, a field of the workers' reports, and how the workers of one job combine.
const MEASURES = [
  ["Records a second", "records_per_s", sum],
  ["Lag, in records", "lag", sum],
  ["Latency p99, in ms", "latency_p99_s", (seconds) => 1000 * most(seconds)],
  ["Batch size", "batch_size", (sizes) => sum(sizes) / sizes.length],
];

export class Charts {
  #samples = [];

  constructor(parent, jobs) {
    this.jobs = jobs;
    this.plots = MEASURES.map(([title]) => {
      const frame = el("div.plot");
      const key = el(
        "p.key",
        jobs.map((job) => el("span", job)),
      );
      parent.append(card(title, frame, key));
      const plot = new uPlot(options(jobs), [[], ...jobs.map(() => [])], frame);
      new ResizeObserver(() => frame.clientWidth && plot.setSize({ width: frame.clientWidth, height: HEIGHT })).observe(
        frame,
      );
      return plot;
    });
  }

  add(at, workers) {
    const gap = at - this.#samples.at(-1)?.at > GAP_S ? [{ at: at - 1, workers: [] }] : []; // the tab was hidden
    this.#samples = [...this.#samples.filter((sample) => sample.at > at - KEPT_S), ...gap, { at, workers }];
    MEASURES.forEach(([, field, combine], index) => {
      const line = (job) =>
        this.#samples.map((sample) => {
          const values = sample.workers.filter((w) => w.job === job && w[field] !== null).map((w) => w[field]);
          return values.length ? combine(values) : null;
        });
      this.plots[index].setData([this.#samples.map((sample) => sample.at - at), ...this.jobs.map(line)]);
    });
  }
}

function options(jobs) {
  return {
    width: 300,
    height: HEIGHT,
    legend: { show: false },
    cursor: { show: false },
    scales: {
      x: { time: false, range: (_, oldest) => [Math.min(oldest ?? 0, -SHORTEST_S), 0] },
      y: { range: (_, __, highest) => [0, 1.15 * Math.max(highest ?? 0, LOWEST_TOP)] },
    },
    axes: [
      { ...AXIS, size: 26, space: 60, values: (_, marks) => marks.map((s) => (s ? `−${-s} s` : "now")) },
      { ...AXIS, size: 48, space: 24, values: (_, marks) => marks.map(figure) },
    ],
    series: [{}, ...jobs.map((label, index) => ({ label, width: 2, points: { show: false }, ...LINES[index] }))],
  };
}
