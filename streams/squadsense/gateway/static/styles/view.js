// Every style and archetype: its size, and what sets it apart.

import { address, between, byId, el, empty, meter, show } from "../dom.js";
import { counted, figure, gain, percent } from "../format.js";
import { get, poll } from "../gateway.js";
import { folded } from "./folded.js";
import { lineage } from "./lineage.js";
import { watchPopulation } from "./population.js";

const STRONGEST = 6;

export function openStyles(query, signal) {
  const chosen = query.get("id");
  let scrolled = false;
  poll(3000, signal, async () => {
    const { styles, history, archetypes = [], health, warnings = [] } = await get("v1/styles", {}, signal);
    // One scale for all, so that bars can be compared between styles.
    const reach = styles.flatMap(({ weights }) => weights).reduce((most, w) => Math.max(most, Math.abs(w.weight)), 0.1);
    const card = (kind, id, group, all, ...content) =>
      el(`article.card.${kind}`, { "aria-current": id === chosen }, heading(id, group, all), content);
    const bars = (style) => styles.length > 1 && weightBars(style, reach);
    const styleCards = styles.map((style) => card("style", style.style_id, style, styles, bars(style)));
    const archetypeCards = archetypes.map((a) => card("archetype", a.archetype_id, a, archetypes, roleBars(a)));

    byId("styles-view").classList.toggle("one-style", styles.length === 1);
    show(
      byId("styles-summary"),
      styles.length === 1 && "These players have one style, so their archetypes say more. ",
      styles.length > 1 && key(styles[0].weights),
      summary(styles, health),
      warnings.map((words) => el("span.doubt", words)),
    );
    show(byId("styles"), styles.length ? styleCards : el("div.card", noStyles()));
    show(byId("archetypes"), archetypes.length ? archetypeCards : el("div.card", noArchetypes()));
    show(byId("lineage"), lineage(history));
    if (!scrolled) byId("styles-view").querySelector('[aria-current="true"]')?.scrollIntoView({ block: "center" });
    scrolled = true;
  });
  watchPopulation(signal);
}

const noStyles = () =>
  empty("No styles yet", "They form from match results sent to ", el("code", "POST /v1/events"), ".");

const noArchetypes = () => empty("No archetypes yet", "They need results with roles, or the setting styles.habits.");

const key = (weights) =>
  "Each bar is how far a style’s score lies from the average player’s, on top of “overall”. Bars that rest on few " +
  "matches are shrunk towards zero. " +
  (weights.some(({ kind }) => kind === "rank") ? "“Higher rank” is for one standard deviation of rank. " : "");

const playersIn = (groups) => groups.reduce((sum, { size }) => sum + size, 0);

function summary(styles, health) {
  if (health?.rmse == null) return null;
  const range = (rmse) => `${figure(1000 / Math.exp(rmse))} and ${figure(1000 * Math.exp(rmse))}`;
  return (
    `${counted(playersIn(styles), "player has", "players have")} a style; it takes five matches. Where the model ` +
    `expects 1,000, two scores in three fall between ${range(health.rmse)} (${range(health.baseline_rmse)} if all ` +
    "players were alike). A style appears only on strong evidence, so trust these before the clusters of “styles fit”, " +
    "which always finds many."
  );
}

function heading(id, { name, size, description }, groups) {
  const share = size / (playersIn(groups) || 1);
  const members = el("a", { href: address("players", { of: id }) }, "members");
  return [
    el("h3", name),
    el("p.size", meter(share), el("span", `${counted(size, "player")} · ${percent(share)} · `, members)),
    el("p.quiet.evidence", description),
  ];
}

function roleBars({ picks }) {
  const bar = ([name, share]) =>
    el("li.role", el("span.name", { title: name }, name), meter(share), el("span.value", percent(share)));
  return el("ul", Object.entries(picks).slice(0, STRONGEST).map(bar));
}

function weightBars({ weights }, reach) {
  const bars = weights.toSorted((a, b) => Math.abs(b.weight) - Math.abs(a.weight)).map((w) => weightBar(w, reach));
  return folded(bars, "smaller", STRONGEST);
}

function weightBar({ kind, name, weight }, reach) {
  const end = 0.5 + weight / reach / 2;
  const words = kind === "intercept" ? ["overall"] : name === kind ? [`higher ${name}`] : [name, el("small", kind)];
  return el(
    "li.weight",
    el("span.name", { title: name }, words),
    el("span.track", el(`i.${weight < 0 ? "down" : "up"}`, { style: between(Math.min(end, 0.5), Math.max(end, 0.5)) })),
    el("span.value", gain(weight)),
  );
}
