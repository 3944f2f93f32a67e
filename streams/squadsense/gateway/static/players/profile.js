// One player: their styles, how they came to them, and where they do well.

import { address, card, el, empty, meter } from "../dom.js";
import { counted, figure, gain, moment, percent } from "../format.js";
import { boxPlots } from "./boxes.js";

const EDGES_SHOWN = 3;

const matchCount = (matches) => counted(matches, "match", "matches");

const link = (id, name) => (id ? el("a", { href: address("styles", { id }) }, name) : name);

export function profile(player, styles) {
  const names = new Map(styles.map(({ style_id, name }) => [style_id, name]));
  return [
    el(
      "div.intro.player",
      el("h2", player.player_id),
      el("p", link(player.style_id, player.style_name ?? "No style yet"), ` · ${matchCount(player.matches)}`),
      player.archetype_id && el("p.archetype-of", "Archetype: ", link(player.archetype_id, player.archetype_name)),
      player.sticky && el("span.chip", { title: "Keeps to one style" }, "sticky"),
      player.hybrid && el("span.chip", { title: "Plays between two styles" }, "hybrid"),
    ),
    el(
      "div.portrait",
      el("div.stack", card("Memberships", memberships(player, names)), card("Progression", progression(player, names))),
      card("Coaching", coaching(player.coaching)),
    ),
    card("Recent scores", boxPlots(player.box_plots)),
  ];
}

function memberships(player, names) {
  const shares = Object.entries(player.memberships)
    .filter(([, share]) => share >= 0.005)
    .sort(([, a], [, b]) => b - a);
  const row = ([id, share]) =>
    el("li.membership", el("span.name", link(id, names.get(id) ?? id)), meter(share), el("span.value", percent(share)));
  return shares.length ? el("ul", shares.map(row)) : empty("No styles to belong to yet");
}

function progression({ progression: stages }, living) {
  const stage = ({ ts, style_id, style_name }) =>
    el(
      "li",
      el("span", style_name ?? "A former style"),
      el("small", moment(ts), !living.has(style_id) && " · since retired"),
    );
  return stages.length ? el("ol.stages", stages.map(stage)) : empty("Not settled in a style yet");
}

function coaching({ best, worst, players_like_them: peers }) {
  const likeThem =
    peers.length > 0 && el("div.peers", el("h3", "Players of the same style"), el("p", peerWords(peers)));
  if (!best.length && !worst.length) return [empty("Nothing stands out in their own matches"), likeThem];
  // What is certain comes before what is merely large.
  const pick = (edges) => edges.toSorted((a, b) => b.clear - a.clear).slice(0, EDGES_SHOWN);
  const list = (title, edges) => el("div", el("h3", title), el("ul", pick(edges).map(edge)));
  return [
    el("div.coaching", list("Does best", best), list("Does worst", worst)),
    el(
      "p.quiet",
      `From their own matches alone, against their usual ${figure([...best, ...worst][0].usual_score)}, with a 95% ` +
        "interval. What everyone gains there is taken out.",
    ),
    likeThem,
  ];
}

const peerWords = (peers) => peers.map(({ name, effect }) => `${gain(effect)} with ${name}`).join(", ");

function edge({ kind, name, matches, effect, low, high, clear, median_score: median }) {
  const evidence = `${gain(low)} to ${gain(high)}; median ${figure(median)} in ${matchCount(matches)}`;
  return el(
    "li.edge",
    el("span.name", name, el("small", kind)),
    el(`b.${clear ? (effect < 0 ? "down" : "up") : "quiet"}`, gain(effect)),
    el("small", clear ? evidence : `${evidence}; may be chance`),
  );
}
