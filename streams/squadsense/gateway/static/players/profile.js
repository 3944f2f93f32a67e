// One player: their styles, how they came to them, and where they do well.

import { address, card, el, empty, meter } from "../dom.js";
import { counted, figure, gain, moment, percent } from "../format.js";
import { boxPlots } from "./boxes.js";

const STICKY = "Sticky: they keep to one style. Five or more of their last ten reassignments put them in it.";
const HYBRID = "Hybrid: they play between two styles. Four or more of their last ten reassignments put them in each.";

const matchCount = (matches) => counted(matches, "match", "matches");

const link = (id, name) => (id ? el("a", { href: address("styles", { id }) }, name) : name);

export function profile(player, styles) {
  const names = new Map(styles.map(({ style_id, name }) => [style_id, name]));
  return [
    el(
      "div.intro.player",
      el("h2", player.name ?? player.player_id, player.name && el("small", ` ${player.player_id}`)),
      el("p", link(player.style_id, player.style_name ?? "No style yet"), ` · ${matchCount(player.matches)}`),
      player.archetype_id && el("p.archetype-of", "Archetype: ", link(player.archetype_id, player.archetype_name)),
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
  if (!shares.length) return empty("No style yet", "It takes five matches.");
  const habit = player.hybrid ? HYBRID : player.sticky && names.size > 1 && STICKY;
  return [el("ul", shares.map(row)), habit && el("p.quiet", habit)];
}

function progression({ progression: stages }, living) {
  const stage = ({ ts, style_id, style_name, settled }) =>
    el(
      "li",
      el("span", style_name ?? "A former style"),
      el("small", moment(ts), !settled && " · not yet settled", !living.has(style_id) && " · since retired"),
    );
  return stages.length ? el("ol.stages", stages.map(stage)) : empty("Not settled in a style yet");
}

function coaching({ best, worst, players_like_them: peers, summary }) {
  const list = (title, edges) => edges.length > 0 && el("div", el("h3", title), el("ul", edges.map(edge)));
  return [
    el("div.coaching", list("Does best", best), list("Does worst", worst)),
    el("p.quiet", summary),
    peers.length > 0 && el("div.peers", el("h3", "Players of the same style"), el("p", peerWords(peers))),
  ];
}

const peerWords = (peers) => peers.map(({ name, effect }) => `${gain(effect)} with ${name}`).join(", ");

function edge({ kind, name, matches, effect, low, high, median_score: median, with_style: withStyle }) {
  const evidence = `median ${figure(median)} in ${matchCount(matches)}${withStyle ? "; shared by their style" : ""}`;
  return el(
    "li.edge",
    el("span.name", name, el("small", kind)),
    el(`b.${effect < 0 ? "down" : "up"}`, gain(effect)),
    el("small", `95% interval ${gain(low)} to ${gain(high)}; ${evidence}`),
  );
}
