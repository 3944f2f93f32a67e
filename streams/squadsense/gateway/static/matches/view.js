// Past matches: a list to search, and the stretches that the models were least sure of.

import { address, byId, cut, el, empty, show } from "../dom.js";
import { duration, moment, percent } from "../format.js";
import { get, mapPictures, poll, urlOf } from "../gateway.js";
import { keyOf, nameOf } from "../map/lanes.js";
import { tacticWords } from "../map/symbols.js";
import { fetchReview } from "./early.js";
import { Marker } from "./marking.js";
import { PastMatch } from "./match.js";
import { unpack } from "./recording.js";

const LISTED = 100;
const TYPING_MS = 250;
const REFRESH_MS = 5000;
const RETRY_MS = 2000;

/** The match that is open. It is kept while the reader goes between its review and its playback. */
let opened = null;

export function openMatches(query, signal) {
  byId("past-list").hidden = query.has("match");
  byId("past-match").hidden = !query.has("match");
  signal.addEventListener(
    "abort",
    () => new URLSearchParams(location.hash.split("?")[1]).get("match") !== opened?.id && close(),
  );
  if (query.has("match")) return openMatch(query, signal);

  let [searchedFor, searchedAt] = [null, 0];
  poll(TYPING_MS, signal, async () => {
    const search = byId("match-search").value;
    if (search === searchedFor && performance.now() - searchedAt < REFRESH_MS) return;
    [searchedFor, searchedAt] = [search, performance.now()];
    await fill("past-matches", async () => {
      const { matches } = await get("v1/history/matches", { search, limit: LISTED }, signal);
      return matchTable(matches, search);
    });
  });
  poll(2 * REFRESH_MS, signal, () =>
    fill("doubts", async () => queue((await get("dashboard/doubts", {}, signal)).spells)),
  );
}

function close() {
  opened?.life.abort();
  opened = null;
}

function openMatch(query, signal) {
  const [id, parent, found] = [query.get("match"), byId("past-match"), new AbortController()];
  const back = el("a", { href: "#matches" }, "All matches");
  const download = el(
    "a.download",
    { href: urlOf("dashboard/review.html", { match_id: id }), download: `${id}.html` },
    "Save as one file",
  );
  if (!opened) parent.replaceChildren(empty("Loading…"));
  poll(RETRY_MS, AbortSignal.any([signal, found.signal]), async () => {
    try {
      const life = new AbortController();
      opened ??= { id, life, match: new PastMatch(await sourceOf(id, signal, life.signal), life.signal) };
      await opened.match.open(parent, query, signal, download, back);
      found.abort();
    } catch (error) {
      if (error.status !== 404) throw error;
      parent.replaceChildren(empty("Not in the archive", error.message, " ", back));
    }
  });
}

async function sourceOf(id, signal, life) {
  const about = { match_id: id };
  const [review, pictures] = await Promise.all([fetchReview(id, signal), mapPictures(signal)]);
  let spells;
  return {
    review,
    pictures,
    Marker,
    spells: async () => (spells ??= await get("dashboard/past", about, life)),
    async window(round, start, end) {
      const number = review.rounds.findIndex((each) => each.round === round);
      const { units, fire } = await get("dashboard/window", { ...about, round: number, start, end }, life);
      return { units: units.map(unpack), fire };
    },
  };
}

/** A gateway with no archive says so, and that is no outage. */
async function fill(id, content) {
  try {
    show(byId(id), await content());
  } catch (error) {
    if (error.status !== 404) throw error;
    show(byId(id), empty("No archive", error.message));
  }
}

function table(headings, rows) {
  const head = el(
    "tr",
    headings.map((heading) => el("th", heading)),
  );
  return el("table", el("thead", head), el("tbody", rows));
}

function matchTable(matches, search) {
  if (!matches.length)
    return search ? empty("No such match") : empty("No past matches yet", "A match appears a little after it ends.");
  const row = ({ match_id: id, ended_at: at, ended, rounds, teams, winner }) =>
    el(
      "tr",
      { "data-key": id },
      el("td", el("a.name", { href: address("matches", { match: id }), title: id }, cut(id))),
      el("td", moment(Date.parse(at) / 1000)),
      el("td", duration(rounds.reduce((sum, round) => sum + round.end_ts - round.start_ts, 0))),
      el("td.optional", teams.join(", ")),
      el("td", winner ?? el("span.quiet", ended ? "–" : "not ended")),
    );
  return [
    table(["Match", "Ended", "Length", el("span.optional", "Teams"), "Winner"], matches.map(row)),
    matches.length === LISTED && el("p.quiet", `These are the latest ${LISTED}. Search for older ones.`),
  ];
}

function queue(spells) {
  if (!spells.length) return empty("Nothing to check");
  const row = (spell) => {
    const { match_id: match, round, start_ts: t, kind } = spell;
    const href = address("matches", { match, round, t, squad: keyOf(spell), mark: kind });
    return el(
      "tr",
      { "data-key": spell.id },
      el("td", el("a", { href }, tacticWords(spell))),
      el("td", percent(spell.confidence)),
      el("td", el("span.name", cut(`${nameOf(spell)} in ${match}`))),
      el("td.optional", duration(spell.end_ts - t)),
    );
  };
  return table(["Read as", "Sure", "Squad", el("span.optional", "For")], spells.map(row));
}
