// The workers' reports in words.

import { el } from "../dom.js";
import { figure, moment, percent } from "../format.js";

export const JOBS = ["formations", "styles"];

const error = (rmse) => rmse.toFixed(3);

const MODEL_FIGURES = {
  device: ["Device", String],
  model_version: ["Model version", String],
  tactics_version: ["Tactics version", String],
  archive: ["Archive", String],
  rows_waiting: ["Rows waiting", figure],
  live_squads: ["Live squads", figure],
  mean_confidence: ["Mean confidence", percent],
  none_share: ["In no formation", percent],
  styles: ["Styles", figure],
  results: ["Results learned", figure],
  rmse: ["Prediction error", error],
  baseline_rmse: ["Error without styles", error],
  reassignments: ["Reassignments", figure],
  moved_share: ["Players last moved", percent],
};

// Workers word one doubt with different figures, so it is shown once.
function inputWarnings(workers) {
  const warnings = workers.flatMap((worker) => worker.warnings);
  return new Map(warnings.map((text) => [text.replace(/[\d.]+/g, ""), text])).values();
}

export function problemsOf({ workers, state_lost_at: lostAt, archived }) {
  const needed = archived ? [...JOBS, "archive"] : JOBS;
  return [
    ...needed
      .filter((job) => !workers.some((worker) => worker.job === job))
      .map((job) => `No ${job} worker is reporting. Start one with “squadsense worker ${job}”.`),
    ...workers.filter((w) => w.waiting_for).map((w) => `${w.name} is waiting. ${w.waiting_for}`),
    ...workers.filter((w) => w.stalled).map((w) => `${w.name} has stalled, with a lag of ${figure(w.lag)}.`),
    ...inputWarnings(workers),
    ...(lostAt === null ? [] : [`Redis was found empty on ${moment(lostAt)}, and the styles have not been restored.`]),
  ];
}

export function workerCard(worker) {
  const optional = (value, words) => (value === null ? "–" : words(value));
  const model = Object.entries(worker.model).map(([name, value]) => {
    const [title, words] = MODEL_FIGURES[name] ?? [name.replaceAll("_", " "), String];
    return [title, words(value)];
  });
  const figures = [
    ["Records a second", figure(worker.records_per_s)],
    ["Lag", figure(worker.lag)],
    ["Latency, p99", optional(worker.latency_p99_s, (seconds) => `${figure(1000 * seconds)} ms`)],
    ["Batch size", optional(worker.batch_size, figure)],
    [
      "Partitions",
      worker.partitions === null ? "rebalancing" : worker.partitions.map((n) => `#${n}`).join(" ") || "none",
    ],
    ...model,
  ];
  return el(
    "article.card.worker",
    el("header", el("h2", `${worker.job} worker`), el("span.quiet.name", worker.name)),
    el(
      "dl",
      figures.map(([title, value]) => el("div", el("dt", title), el("dd", value))),
    ),
  );
}
