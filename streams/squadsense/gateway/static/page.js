// Shows the view that the address names, such as #live?match=harbour-1.

import { byId } from "./dom.js";
import { watchHealth } from "./health/view.js";
import { openLive } from "./live/view.js";
import { openMatches } from "./matches/view.js";
import { openPlayers } from "./players/view.js";
import { openStyles } from "./styles/view.js";

// A view works until its signal aborts. Health is always watched, so that its charts have a past when it is opened.
const VIEWS = { live: openLive, matches: openMatches, styles: openStyles, players: openPlayers, health() {} };

let visit = new AbortController();

const tab = (name) => document.querySelector(`.masthead [href^="#${name}"]`);

function navigate(event) {
  const left = event && new URL(event.oldURL).hash;
  if (left?.startsWith("#live")) tab("live").href = location.hash.startsWith("#live") ? "#live" : left;
  else if (location.hash.startsWith("#live")) tab("live").href = "#live";
  const [asked, query] = location.hash.slice(1).split("?");
  const current = Object.hasOwn(VIEWS, asked) ? asked : "live";
  for (const name of Object.keys(VIEWS)) {
    byId(`${name}-view`).hidden = name !== current;
    tab(name).ariaCurrent = name === current ? "page" : null;
  }
  visit.abort();
  visit = new AbortController();
  VIEWS[current](new URLSearchParams(query), visit.signal);
}

addEventListener("hashchange", navigate);
navigate();
watchHealth(new AbortController().signal);
