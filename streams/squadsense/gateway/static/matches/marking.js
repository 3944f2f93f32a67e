// The form with which someone says what a squad was really doing.

import { byId, el, show } from "../dom.js";
import { get, post, Refusal } from "../gateway.js";
import { spellAt } from "./recording.js";

const USUAL_S = 10;

export class Marker {
  #form = byId("mark-form");
  #labels;
  #squad;

  /** `now` gives the clock's time, and `onMarked` is called when a squad has a new mark. */
  constructor(recording, now, onMarked, signal) {
    Object.assign(this, { recording, now, onMarked });
    this.#labels = get("dashboard/labels", {}, signal).catch(() => ({ formation: [], tactic: [] }));
    this.#form.kind.onchange = () => this.offer(this.#squad.key, this.#form.kind.value);
    this.#form.onsubmit = (event) => {
      event.preventDefault();
      this.#save();
    };
    for (const button of this.#form.querySelectorAll("[data-sets]")) {
      button.onclick = () => this.#set(button.dataset.sets, now());
    }
  }

  /** Fill the form in with the spell that a squad is in now. */
  async offer(key, kind) {
    this.#squad = this.recording.squads.find((squad) => squad.key === key);
    this.#form.hidden = !this.#squad;
    show(byId("mark-status"), this.#squad ? this.#squad.name : "Choose a squad, or a spell in its timeline.");
    if (!this.#squad) return;
    const isTactic = kind === "tactic";
    const spell = spellAt(isTactic ? this.#squad.tactics : this.#squad.formations, this.now());
    this.#form.kind.value = isTactic ? "tactic" : "formation";
    this.#set("from", spell?.start_ts ?? this.now());
    this.#set("to", spell?.end_ts ?? Math.min(this.now() + USUAL_S, this.recording.end));
    const labels = (await this.#labels)[this.#form.kind.value];
    this.#form.label.replaceChildren(...labels.map((label) => el("option", label)));
    this.#form.label.value = spell?.label ?? "none";
  }

  #set(field, ts) {
    this.#form[field].value = Number((ts - this.recording.start).toFixed(2));
  }

  async #save() {
    const [{ kind, label, from, to, key }, { match, round, start }, squad] = [this.#form, this.recording, this.#squad];
    const about = { match_id: match.match_id, round, team: squad.team, squad_id: squad.squad_id };
    const stretch = { start_ts: start + from.valueAsNumber, end_ts: start + to.valueAsNumber };
    try {
      const mark = { ...about, ...stretch, kind: kind.value, label: label.value };
      squad.marks.push(await post("v1/history/marks", mark, key.value));
      show(byId("mark-status"), `${squad.name} is marked as ${label.value}.`);
      this.onMarked();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const needsKey = [401, 403].includes(error.status);
      byId("mark-key").hidden &&= !needsKey;
      show(byId("mark-status"), needsKey ? "Marking needs an admin key." : error.message);
    }
  }
}
