// The live view: which match and squad are being watched, and keeping each panel up to date.

import { address, byId, cut, el, empty, rewriteAddress, show } from "../dom.js";
import { get, mapPictures, poll } from "../gateway.js";
import { MatchMap } from "../map/map.js";
import { alertFeed } from "./alerts.js";
import { Match } from "./match.js";
import { showRaster } from "./raster.js";
import { timeline } from "./timeline.js";

const LISTED = 50;
const FADES_MS = 2000;

let lastWatched = null;

export function openLive(query, signal) {
  const pinned = query.get("match") || null;
  let watching = null;
  let visit = new AbortController();
  signal.addEventListener("abort", () => visit.abort());
  byId("match-form").onsubmit = (event) => {
    event.preventDefault();
    location.hash = address("live", { match: event.target.match.value.trim() });
  };

  poll(1000, signal, async () => {
    const { match_ids: ids } = await get("v1/matches", { limit: LISTED }, signal);
    const pictures = await mapPictures(signal);
    // Unless the reader chose a match, stay with one until it ends. A busy game may push it off the list first.
    const stay = watching?.live.length > 0 || ids.includes(lastWatched);
    const id = (lastWatched = pinned ?? (stay ? lastWatched : (ids[0] ?? null)));
    if (id !== watching?.id) {
      visit.abort();
      visit = new AbortController();
      watching = watch(new Match(id, query.get("squad")), query.has("follow"), pictures, visit.signal);
    }
    showMatches(ids, id);
  });
}

function showMatches(ids, current) {
  const listed = new Set(current === null ? ids : [...ids, current]);
  const chip = (id) => {
    const href = address("live", { match: id });
    return el("a.chip", { href, title: id, "data-key": id, "aria-current": id === current }, cut(id));
  };
  show(byId("map-title"), current !== null && cut(current));
  show(byId("matches"), listed.size ? [...listed].sort().map(chip) : el("span.quiet", "None yet"));
  byId("match-form").hidden = ids.length < LISTED;
}

function watch(match, follow, pictures, signal) {
  const map = new MatchMap(
    byId("live-map"),
    {
      id: "map",
      label: "The match from above. The list of squads says the same in words.",
      sceneAt: (now) => match.sceneAt(now),
      onPick: ({ key }) => choose(key),
      onFollow: () => choose(match.chosen?.key),
      mapName: match.id,
      pictures,
      follow,
    },
    signal,
  );
  let raster = {};
  const showAll = () => {
    showNote(match);
    show(byId("squads"), timeline(match, Number(byId("span").value)));
    showRaster(byId("raster"), match, raster.key === match.chosen?.key ? raster.image : undefined);
    map.wake(FADES_MS);
  };
  const choose = (key) => {
    if (key === undefined) return;
    match.choose(key);
    rewriteAddress("live", { match: match.id, squad: key, follow: map.followToggle.checked ? 1 : null });
    showAll();
  };
  byId("squads").onclick = (event) => choose(event.target.closest("button")?.value);

  poll(250, signal, async () => {
    await match.readSquads(signal);
    showAll();
  });
  poll(500, signal, async () => {
    const { key, team, squad_id } = match.chosen ?? {};
    if (key) raster = { key, image: await get("dashboard/raster", { match_id: match.id, team, squad_id }, signal) };
  });
  poll(1000, signal, async () => {
    await match.readEvents(signal);
    const everywhere = byId("all-alerts").checked || match.id === null;
    const alerts = everywhere ? await get("dashboard/alerts", {}, signal) : match.alerts;
    show(byId("alerts"), alertFeed(alerts, everywhere, match));
  });
  poll(3000, signal, () => match.readNames(signal));
  return match;
}

function showNote(match) {
  const note =
    match.id === null
      ? empty("No live matches", "Send ticks to ", el("code", "POST /v1/events"), " and their squads appear here.")
      : empty(
          "This match has no live squads",
          "It has ended, or not begun. ",
          el("a", { href: address("matches", { match: match.id }) }, "See its review"),
          " or ",
          el("a", { href: "#live" }, "watch another"),
        );
  show(byId("map-note"), note);
  byId("map-note").hidden = match.live.length > 0;
}
