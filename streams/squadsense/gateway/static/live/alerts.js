// The alert feed.

import { address, el, empty } from "../dom.js";
import { moment } from "../format.js";

const ruleAndSubject = ({ rule, subject }) => JSON.stringify([rule, subject]);

/** The events are newest first. An alert that has cleared is one entry, not two. */
export function alertFeed(events, withMatch) {
  const superseded = new Set();
  const entries = [];
  for (const event of events) {
    if (event.state === "firing") entries.push(entry(event, superseded.has(ruleAndSubject(event)), withMatch));
    superseded.add(ruleAndSubject(event));
  }
  return entries.length ? el("ol.feed", entries) : empty("No alerts yet", "They appear here as the rules fire.");
}

function entry({ severity, message, ts, subject }, cleared, withMatch) {
  const { match_id: match, player_id: id, team } = subject;
  return el(
    `li.${cleared ? "cleared" : severity}`,
    el("p", message),
    el(
      "p.facts",
      el("b", cleared ? "cleared" : severity),
      el("span", moment(ts)),
      withMatch && match != null && el("span", match),
      team != null && el("span", team),
      id != null && el("a", { href: address("players", { id }) }, "See player"),
    ),
  );
}
