// How the workers and the models are getting on.

import { byId, el, empty, show } from "../dom.js";
import { figure, moment } from "../format.js";
import { get, poll } from "../gateway.js";
import { Charts } from "./charts.js";
import { JOBS, problemsOf, workerCard } from "./workers.js";

const HEADINGS = ["Reason", "Field", "Match", "Of the last 100", "Latest"];

export function watchHealth(signal) {
  const charts = new Charts(byId("charts"), JOBS);
  poll(2000, signal, async () => {
    const health = await get("dashboard/health", {}, signal).catch((error) => {
      show(byId("problems"), el("p.notice", `⚠ ${error.message} Nothing is known of the workers until that changes.`));
      show(byId("problem-count"), " ⚠");
      show(byId("workers"));
      charts.add(Date.now() / 1000, []);
      throw error;
    });
    const problems = problemsOf(health);
    const well = el("p.notice.well", "✓ Every worker is running, and none is stuck.");
    show(byId("problems"), problems.length ? problems.map((problem) => el("p.notice", `⚠ ${problem}`)) : well);
    show(byId("problem-count"), problems.length > 0 && ` ⚠ ${problems.length}`);
    show(byId("workers"), health.workers.map(workerCard));
    show(byId("rejected"), rejections(health.rejected));
    byId("sign-out").hidden = !health.has_keys;
    charts.add(Date.now() / 1000, health.workers);
  });
}

function rejections(events) {
  if (!events.length)
    return empty("Nothing has been rejected", "An event that cannot be used is listed here, with why.");
  const row = ({ at, match_id: match, count, reason, field, source }) => {
    const origin = Object.entries(source).map((pair) => pair.join(" "));
    const facts = [el("code", field ?? "–"), match ?? "–", figure(count), moment(at)];
    const cells = facts.map((fact, n) => el("td", { "data-title": HEADINGS[n + 1] }, fact));
    return el("tr", el("td", reason, el("p.quiet", origin.join(", "))), cells);
  };
  const headings = HEADINGS.map((heading) => el("th", heading));
  return el("table", el("thead", el("tr", headings)), el("tbody", events.map(row)));
}
