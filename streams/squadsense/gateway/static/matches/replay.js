// Watching a past match again: the clock and its controls, and keeping the map and the panels at its time.

import { address, byId, cut, el, empty, rewriteAddress, show } from "../dom.js";
import { duration } from "../format.js";
import { get, poll } from "../gateway.js";
import { laneLabel } from "../map/lanes.js";
import { MatchMap } from "../map/map.js";
import { Marker } from "./marking.js";
import { key, lanes, moments } from "./overview.js";
import { Recording, standing } from "./recording.js";

const RETRY_MS = 2000;
const ADDRESS_MS = 400; // a browser refuses more than a few changes a second

export function openReplay(query, signal) {
  const id = query.get("match");
  show(byId("replay-title"), cut(id));
  showNote(empty("Loading…"));
  const found = new AbortController();
  poll(RETRY_MS, AbortSignal.any([signal, found.signal]), async () => {
    try {
      const match = await get("dashboard/past", { match_id: id }, signal);
      found.abort();
      if (match.rounds.length) new Replay(match, query, signal);
      else showNote(empty("Nothing to watch", "This match had no ticks."));
    } catch (error) {
      if (error.status !== 404) throw error;
      showNote(empty("Not in the archive", error.message));
    }
  });
}

function showNote(note) {
  show(byId("replay-note"), note);
  byId("replay").classList.toggle("vacant", note !== null);
}

class Replay {
  #ts;
  #shown = { squads: [], fire: [] };
  #chosenKey;
  #playing = false;
  #addressTimer;

  constructor(match, query, signal) {
    const round = Math.max(
      0,
      match.rounds.findIndex((each) => each.round === query.get("round")),
    );
    this.recording = new Recording(match, round, () => this.#update(), signal);
    this.map = new MatchMap(byId("replay-map"), () => this.#shown, byId("replay-follow"), signal);
    this.marker = new Marker(
      this.recording,
      () => this.#ts,
      () => this.#showOverview(),
      signal,
    );
    this.signal = signal;
    this.#chosenKey = query.get("squad");
    showNote(null);
    showRounds(match, round);
    this.#showOverview();
    this.#listen();
    this.#play(false);
    this.#seek(Number(query.get("t") ?? -Infinity) || this.recording.start);
    this.marker.offer(this.#chosenKey, query.get("mark") ?? "formation");
    signal.addEventListener("abort", () => clearTimeout(this.#addressTimer));
  }

  #listen() {
    const { start, end } = this.recording;
    Object.assign(byId("scrubber"), { min: 0, max: Math.ceil(end - start) });
    byId("scrubber").oninput = (event) => this.#seek(start + event.target.valueAsNumber);
    byId("play").onclick = () => this.#play(!this.#playing);
    byId("replay-map").onclick = (event) => this.#choose(this.map.squadAt(event.offsetX, event.offsetY));
    byId("replay-squads").onclick = (event) => {
      const track = event.target.closest(".track")?.getBoundingClientRect();
      if (track) this.#seek(start + ((end - start) * (event.clientX - track.left)) / track.width);
      this.#choose(event.target.closest("button")?.value, event.target.closest(".tactic") ? "tactic" : "formation");
    };
    byId("moments").onclick = (event) => {
      const { ts, squad, kind } = event.target.closest("button")?.dataset ?? {};
      if (ts) this.#seek(Number(ts));
      this.#choose(squad, kind);
    };
  }

  #choose(key, kind = "formation") {
    if (!this.recording.squads.some((squad) => squad.key === key)) return;
    this.#chosenKey = key;
    this.marker.offer(key, kind);
    this.#update();
  }

  #play(playing) {
    const wasPlaying = this.#playing;
    this.#playing = playing;
    byId("play").textContent = playing ? "Pause" : "Play";
    if (!playing || wasPlaying) return;
    if (this.#ts >= this.recording.end) this.#seek(this.recording.start);
    let last = performance.now();
    const step = () => {
      if (!this.#playing || this.signal.aborted) return;
      const now = performance.now();
      const seconds = Math.min((now - last) / 1000, 0.25) * Number(byId("speed").value);
      if (this.recording.has(this.#ts)) this.#seek(this.#ts + seconds);
      if (this.#ts >= this.recording.end) this.#play(false);
      last = now;
      requestAnimationFrame(step);
    };
    requestAnimationFrame(step);
  }

  #seek(ts) {
    this.#ts = Math.min(Math.max(ts, this.recording.start), this.recording.end);
    this.#update();
  }

  /** Until the positions come, the map keeps the last that it had. */
  #update() {
    const [{ start, end, squads }, ts] = [this.recording, this.#ts];
    const ready = this.recording.has(ts);
    if (ready) this.#shown = this.recording.sceneAt(ts, this.#chosenKey);
    byId("replay-map").ariaBusy = !ready;
    this.map.wake();
    const clock = `${duration(ts - start)} / ${duration(end - start)}`;
    show(byId("clock"), clock);
    Object.assign(byId("scrubber"), { value: ts - start, ariaValueText: clock });
    byId("playhead").style.left = `${(100 * (ts - start)) / (end - start || 1)}%`;
    byId("replay-squads")
      .querySelectorAll(".squad")
      .forEach((row, n) => this.#updateRow(row, squads[n]));
    this.#addressTimer ??= setTimeout(() => this.#updateAddress(), ADDRESS_MS);
  }

  #updateRow(row, squad) {
    const now = standing(squad, this.#ts);
    const said = JSON.stringify([now.label, now.confidence, squad.key === this.#chosenKey]);
    if (row.dataset.said === said) return;
    Object.assign(row, { ariaPressed: squad.key === this.#chosenKey }).dataset.said = said;
    show(row.querySelector(".now"), now.label ? laneLabel(now) : el("span.absence", "absent"));
  }

  #updateAddress() {
    this.#addressTimer = null;
    const { match, round } = this.recording;
    rewriteAddress("matches", { match: match.match_id, round, t: Number(this.#ts.toFixed(2)), squad: this.#chosenKey });
  }

  #showOverview() {
    show(byId("replay-squads"), lanes(this.recording));
    show(byId("replay-key"), key(this.recording));
    show(byId("moments"), moments(this.recording));
    if (this.#ts !== undefined) this.#update();
  }
}

function showRounds({ match_id: match, rounds, winner }, current) {
  const chip = ({ round }, n) =>
    el(
      "a.chip",
      { href: address("matches", { match, round }), "aria-current": n === current },
      `Round ${round ?? "–"}`,
    );
  const won = rounds[current].winner ?? winner;
  show(byId("rounds"), rounds.length > 1 && rounds.map(chip), won !== null && el("span.quiet", `Won by ${won}`));
}
