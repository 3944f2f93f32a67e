// A row for each live squad, and for those that have gone.

import { el, empty } from "../dom.js";
import { duration } from "../format.js";
import { axis, laneLabel, laneName, track } from "../map/lanes.js";

export function timeline(match, spanS) {
  if (!match.squads.length) return empty("No squads");
  return [
    el(
      "div.lanes",
      match.squads.map((squad) => row(squad, match, spanS)),
    ),
    axis([`−${duration(spanS)}`, `−${duration(spanS / 2)}`, "now"]),
  ];
}

/** Each squad keeps its own time. For one that has fallen silent, that runs on without it. */
function row(squad, match, spanS) {
  const now = squad.ts + (squad.silent ? squad.silentS : 0);
  const absence = el("span.absence", `${match.absence(squad)} ${duration(squad.silentS)}`);
  return el(
    squad.silent ? "button.squad.silent" : "button.squad",
    { value: squad.key, "data-key": squad.key, "aria-pressed": squad === match.chosen },
    laneName(squad),
    squad.silent ? absence : laneLabel(squad),
    track(match.history(squad), now - spanS, now),
  );
}
