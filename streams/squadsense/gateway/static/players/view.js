// Finding a player, and showing the one who is chosen.

import { address, byId, el, empty, show } from "../dom.js";
import { get, poll } from "../gateway.js";
import { profile } from "./profile.js";

const TYPING_MS = 250;

export function openPlayers(query, signal) {
  const input = byId("player-search");
  const group = query.get("of");
  let chosen = query.get("id");
  let found = { player_ids: [] };
  let searchedFor;

  byId("player-form").onsubmit = (event) => {
    event.preventDefault();
    const id = (searchedFor === input.value && found.player_ids[0]) || input.value;
    if (id) location.hash = address("players", { id });
  };
  show(byId("player"), el("div.card", empty("Loading…")));
  if (chosen !== null) watch(chosen, signal);

  // A search scans Redis, so it is made again only when the words change.
  poll(TYPING_MS, signal, async () => {
    const containing = input.value;
    if (containing === searchedFor) return;
    const of = containing ? null : group;
    found = await (of ? get("dashboard/members", { of }, signal) : get("dashboard/players", { containing }, signal));
    searchedFor = containing;
    if (chosen === null && found.player_ids.length) watch((chosen = found.player_ids[0]), signal);
    show(byId("found"), chips(found, chosen, containing, of));
    if (chosen === null) {
      show(
        byId("player"),
        el("div.card", empty("No player to show", "A player exists from their first counted result.")),
      );
    }
  });
  // The exception is a game with no players yet, whose first should appear by itself.
  poll(5000, signal, () => {
    if (chosen === null && found.complete) searchedFor = undefined;
  });
}

function chips({ player_ids: ids, complete }, chosen, containing, of) {
  const href = (id) => address("players", of ? { of, id } : { id });
  const chip = (id) => el("a.chip", { href: href(id), "aria-current": id === chosen }, id);
  if (of) return [el("span.quiet", complete ? "Members:" : "Some members:"), ids.map(chip)];
  if (!complete) return [ids.map(chip), el("span.quiet", "There may be more. A whole id is always found.")];
  return ids.length || !containing ? ids.map(chip) : el("span.quiet", "No player’s id contains that.");
}

function watch(id, signal) {
  poll(5000, signal, async () => {
    try {
      const player = await get(`v1/players/${encodeURIComponent(id)}`, {}, signal);
      const { styles } = await get("v1/styles", {}, signal);
      show(byId("player"), profile(player, styles));
    } catch (error) {
      if (error.status !== 404) throw error;
      show(byId("player"), el("div.card", empty(id, error.message)));
    }
  });
}
