// Finding a player, and showing the one who is chosen.

import { address, byId, el, empty, show } from "../dom.js";
import { get, poll } from "../gateway.js";
import { profile } from "./profile.js";

const TYPING_MS = 250;

export function openPlayers(query, signal) {
  const input = byId("player-search");
  const list = { of: query.get("of"), after: query.get("after") };
  let chosen = query.get("id");
  let found = { player_ids: [] };
  let searchedFor;
  input.value = query.get("containing") ?? "";

  byId("player-form").onsubmit = (event) => {
    event.preventDefault();
    const id = (searchedFor === input.value && found.player_ids[0]) || input.value;
    if (id) location.hash = address("players", { id });
  };
  show(byId("player"), el("div.card", empty("Loading…")));
  if (chosen !== null) watch(chosen, signal);

  // A search is made again only when the words change.
  poll(TYPING_MS, signal, async () => {
    const containing = input.value;
    if (containing === searchedFor) return;
    const asked = containing ? { containing } : list;
    found = await get("dashboard/players", asked, signal);
    searchedFor = containing;
    if (chosen === null && found.player_ids.length) watch((chosen = found.player_ids[0]), signal);
    show(byId("found"), chips(found, chosen, asked));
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

function chips({ player_ids: ids, complete, names = {} }, chosen, asked) {
  const chip = (id) => {
    const attributes = { href: address("players", { ...asked, id }), title: id, "aria-current": id === chosen };
    return el("a.chip", attributes, Object.hasOwn(names, id) ? names[id] : id);
  };
  if (!asked.containing) {
    const next = address("players", { of: asked.of, after: ids.at(-1) });
    return [asked.of && el("span.quiet", "Members:"), ids.map(chip), !complete && el("a", { href: next }, "More…")];
  }
  if (!complete) return [ids.map(chip), el("span.quiet", "There may be more. Type how an id or a name begins.")];
  return ids.length ? ids.map(chip) : el("span.quiet", "No player’s id or name contains that.");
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
