// One past match: its review, and its playback once the address has a time. The one-file review is this too.
//
// A source has the match's `review`, the maps' `pictures`, `spells()` and `window(round, start, end)`. One that can
// take corrections has a `Marker`.

import { address, cut, el, empty } from "../dom.js";
import { Sides } from "../map/symbols.js";
import { reviewPage } from "../review/view.js";
import { Replay } from "./replay.js";

export class PastMatch {
  #leftAt = 0;

  constructor(source, signal) {
    const { review } = source;
    const names = new Map(review.players.map(({ id, name }) => [id, name ?? id]));
    const sides = new Sides(review.teams.map(({ team }) => team));
    this.match = {
      ...source,
      sides,
      nameOf: (id) => names.get(id) ?? id,
      /** The address of the playback. */
      link: (round, t, more) => address("matches", { match: review.match_id, round, t: Number(t.toFixed(2)), ...more }),
    };
    this.review = reviewPage(this.match, signal);
    this.review.addEventListener("click", () => (this.#leftAt = scrollY));
  }

  /** The review is kept as the reader left it, so that Back returns to the same fight. */
  async open(parent, query, signal, ...links) {
    const { match_id: id, rounds } = this.match.review;
    const isPlayback = query.has("t") && rounds.length > 0;
    const tab = (words, href, current) => el("a.chip", { href, "aria-current": current }, words);
    const tabs = el(
      "nav.chips",
      { "aria-label": "Ways to see the match" },
      tab("Review", address("matches", { match: id }), !isPlayback),
      rounds.length > 0 && tab("Playback", this.match.link(rounds[0].round, rounds[0].start_ts), isPlayback),
    );
    const bar = el("div.match-picker", el("h2.name", { id: "replay-title" }, cut(id)), tabs, links);
    parent.replaceChildren(bar, isPlayback ? empty("Loading…") : this.review);
    scrollTo(0, isPlayback ? 0 : this.#leftAt);
    if (!isPlayback) return;
    const spells = await this.match.spells();
    if (!signal.aborted) new Replay(parent, bar, { ...this.match, ...spells }, query, signal);
  }
}
