// Watching a past match again: the clock and its controls, and keeping the map and the panels at its time.

import { byId, el, reveal, show } from "../dom.js";
import { duration } from "../format.js";
import { tacticNotes } from "../map/evidence.js";
import { clamp } from "../map/geometry.js";
import { wheelZoom } from "../map/gestures.js";
import { laneLabel } from "../map/lanes.js";
import { MatchMap } from "../map/map.js";
import { key, lanes, moments } from "./overview.js";
import { Recording, standing } from "./recording.js";

const ADDRESS_MS = 400; // a browser refuses more than a few changes a second
const SPEEDS = [0.5, 1, 4, 16, 64];
const ZOOM = { step: 3, shortestS: 10 };

function panels() {
  const zoom = (id, text, name) => el("button", { id, "aria-label": name }, text);
  const speeds = SPEEDS.map((value) => el("option", { value, selected: value === 1 ? "" : null }, `${value}×`));
  const hideKills = el("label.toggle", el("input", { id: "hide-kills", type: "checkbox" }), "Hide kills");
  return [
    el(
      "section.card.map-card",
      { "aria-label": "Map of the past match" },
      el("div.map"),
      el("p.notice", { id: "replay-note", role: "alert" }),
    ),
    el(
      "div.controls",
      el("button.button", { id: "play" }, "Play"),
      el("select", { id: "speed", "aria-label": "Speed" }, speeds),
      el("span", { id: "clock", role: "timer" }),
      el("input", { id: "scrubber", type: "range", step: "any", "aria-label": "Time" }),
    ),
    el(
      "section.card.squads-card",
      { "aria-label": "The whole match" },
      el(
        "header",
        el("div", { id: "replay-key" }),
        el("div.tools", zoom("closer", "+", "Zoom the timeline in"), zoom("further", "−", "Zoom the timeline out")),
      ),
      el("div", { id: "replay-squads" }),
    ),
    el(
      "div.sidebar",
      el(
        "section.card.alerts-card",
        el("header", el("h2", "Moments"), hideKills),
        el("div", { id: "why" }),
        el("div", { id: "moments" }),
      ),
    ),
  ];
}

export class Replay {
  #ts;
  #span; // the stretch that the timeline shows
  #shown = {};
  #chosenKey;
  #chosenKill;
  #playing = false;
  #addressTimer;

  constructor(parent, bar, match, query, signal) {
    const { rounds, map: mapName, match_id: id } = match.review;
    const round = Math.max(
      0,
      rounds.findIndex((each) => each.round === query.get("round")),
    );
    bar.append(roundChips(match, round));
    parent.replaceChildren(el("div.watching", { id: "replay" }, bar, panels()));
    Object.assign(this, { match, signal, recording: new Recording(match, round, () => this.#update(), signal) });
    const { start, end } = this.recording;
    this.map = new MatchMap(
      parent.querySelector(".map"),
      {
        id: "replay-map",
        label: "The past match from above. The list of squads says the same in words.",
        sceneAt: () => this.#shown,
        onPick: ({ key }) => this.#choose(key),
        onFollow: () => this.#update(),
        follow: query.has("follow"),
        pictures: match.pictures,
        mapName: mapName ?? id,
      },
      signal,
    );
    this.#ts = clamp(Number(query.get("t")) || 0, start, end);
    this.marker =
      match.Marker &&
      new match.Marker(
        this.recording,
        () => this.#ts,
        (ts) => this.#seek(ts),
        () => this.#showLanes(),
        signal,
      );
    if (this.marker) parent.querySelector(".sidebar").append(this.marker.card);
    this.#chosenKill = query.has("kill") ? Number(query.get("kill")) : null;
    this.#span = [start, end];
    show(byId("replay-key"), key(this.recording));
    show(byId("moments"), moments(this.recording));
    this.#listen();
    this.#showLanes();
    this.#choose(query.get("squad"), query.get("mark"));
    const upcoming = [...byId("moments").querySelectorAll("button")].find(
      ({ dataset }) => dataset.ts >= this.#ts - 0.01,
    );
    reveal(byId("moments").querySelector("[aria-current]") ?? upcoming, byId("moments"));
    signal.addEventListener("abort", () => clearTimeout(this.#addressTimer));
  }

  #listen() {
    const { start, end } = this.recording;
    const timeUnder = (event) => {
      const track = event.target.closest(".track")?.getBoundingClientRect();
      return track && this.#span[0] + ((this.#span[1] - this.#span[0]) * (event.clientX - track.left)) / track.width;
    };
    Object.assign(byId("scrubber"), { min: 0, max: Math.ceil(end - start) });
    byId("scrubber").oninput = (event) => this.#seek(start + event.target.valueAsNumber);
    byId("play").onclick = () => this.#play(!this.#playing);
    byId("closer").onclick = () => this.#zoom(ZOOM.step);
    byId("further").onclick = () => this.#zoom(1 / ZOOM.step);
    byId("replay-squads").onwheel = (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.#zoom(wheelZoom(event), timeUnder(event));
    };
    byId("replay-squads").onclick = (event) => {
      this.#seek(timeUnder(event) ?? this.#ts);
      this.#choose(event.target.closest("button")?.value, event.target.closest(".tactic") && "tactic");
    };
    byId("moments").onclick = (event) => {
      const { ts, squad, kind, kill } = event.target.closest("button")?.dataset ?? {};
      if (!ts) return;
      this.#chosenKill = kill && Number(kill);
      this.#seek(Number(ts));
      this.#choose(squad, kind);
    };
  }

  #choose(key, kind) {
    if (!this.recording.squads.some((squad) => squad.key === key)) return;
    this.#chosenKey = key;
    this.marker?.offer(key, kind);
    this.#update();
    reveal(byId("replay-squads").querySelector('[aria-pressed="true"]'), byId("replay-squads").firstChild);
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

  /** A timeline that is zoomed in turns its page when the clock runs off it. */
  #seek(ts) {
    this.#ts = clamp(ts, this.recording.start, this.recording.end);
    this.marker?.follow();
    if (this.#ts < this.#span[0] || this.#ts > this.#span[1]) this.#zoom(1);
    else this.#update();
  }

  /** The time `about` keeps its place. Without one, the clock goes to the middle. */
  #zoom(factor, about) {
    const [{ start, end }, [from, to]] = [this.recording, this.#span];
    const length = Math.min(Math.max((to - from) / factor, ZOOM.shortestS), end - start);
    const left = about == null ? this.#ts - length / 2 : about - (length * (about - from)) / (to - from);
    const first = clamp(left, start, end - length);
    this.#span = [first, first + length];
    this.#showLanes();
  }

  #showLanes() {
    show(byId("replay-squads"), lanes(this.recording, ...this.#span));
    this.#update();
  }

  /** Until the positions come, the map keeps the last that it had. */
  #update() {
    const [{ start, end, squads, failure }, ts, [from, to]] = [this.recording, this.#ts, this.#span];
    const ready = this.recording.has(ts);
    if (ready) this.#shown = this.#sceneAt(ts);
    byId("replay-map").ariaBusy = !ready;
    show(byId("replay-note"), !ready && failure && `The positions could not be fetched. ${failure} Trying again…`);
    this.map.wake();
    const clock = `${duration(ts - start)} / ${duration(end - start)}`;
    show(byId("clock"), clock);
    Object.assign(byId("scrubber"), { value: ts - start, ariaValueText: clock });
    byId("playhead").style.left = `${(100 * (ts - from)) / (to - from || 1)}%`;
    const states = squads.map((squad) => ({ key: squad.key, name: squad.name, ...standing(squad, ts) }));
    byId("replay-squads")
      .querySelectorAll(".squad")
      .forEach((row, n) => this.#updateRow(row, states[n]));
    const called = states.filter(({ tactic }) => !tactic?.corrected);
    show(
      byId("why"),
      tacticNotes({ key: this.#chosenKey }, called, (tactic) => ts - tactic.start_ts),
    );
    for (const entry of byId("moments").querySelectorAll(`[aria-current], [data-kill="${this.#chosenKill}"]`)) {
      entry.ariaCurrent = Number(entry.dataset.kill) === this.#chosenKill ? "true" : null;
    }
    this.#addressTimer ??= setTimeout(() => this.#updateAddress(), ADDRESS_MS);
  }

  /** A real squad is often scattered, so while it fights, following it frames the fight. */
  #sceneAt(ts) {
    const scene = this.recording.sceneAt(ts, this.#chosenKey, this.#chosenKill);
    return { ...scene, focus: this.recording.fightAround(ts, this.#chosenKey, this.#chosenKill) };
  }

  #updateRow(row, now) {
    const said = JSON.stringify([now.label, now.confidence, now.corrected, now.key === this.#chosenKey]);
    if (row.dataset.said === said) return;
    Object.assign(row, { ariaPressed: now.key === this.#chosenKey }).dataset.said = said;
    show(row.querySelector(".now"), now.label ? laneLabel(now) : el("span.absence", "absent"));
  }

  #updateAddress() {
    this.#addressTimer = null;
    const chosen = { squad: this.#chosenKey, kill: this.#chosenKill, follow: this.map.followToggle.checked ? 1 : null };
    history.replaceState(null, "", this.match.link(this.recording.round, this.#ts, chosen));
  }
}

function roundChips({ review: { rounds, winner }, link }, current) {
  const chip = ({ round, start_ts: start }, n) =>
    el("a.chip", { href: link(round, start), "aria-current": n === current }, `Round ${round ?? "–"}`);
  const won = rounds.length > 1 ? rounds[current].winner : (rounds[0].winner ?? winner);
  const words = won !== null && el("span.quiet", `Won by ${won}`);
  return el("nav.chips", { id: "rounds", "aria-label": "Rounds" }, words, rounds.length > 1 && rounds.map(chip));
}
