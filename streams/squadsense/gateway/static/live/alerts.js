// The alert feed.

import { address, el, empty } from "../dom.js";
import { moment } from "../format.js";

const ruleAndSubject = ({ rule, subject }) => JSON.stringify([rule, subject]);

/** The events are newest first. An alert that has cleared is one entry, not two. */
export function alertFeed(events, withMatch, match) {
  const superseded = new Set();
  const entries = [];
  for (const event of events) {
    if (event.state === "firing")
      entries.push(entry(named(event, match), superseded.has(ruleAndSubject(event)), withMatch));
    superseded.add(ruleAndSubject(event));
  }
  return entries.length ? el("ol.feed", entries) : empty("No alerts yet", "They appear here as the rules fire.");
}

function named(event, match) {
  const { match_id: matchId, unit_id: id } = event.subject;
  const name = id != null && matchId === match.id ? match.nameOf(id) : id;
  return name === id ? event : { ...event, message: event.message.replace(`Unit ${id}`, () => name) };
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
