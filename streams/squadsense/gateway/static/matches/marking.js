// The form with which someone says what a squad was really doing, and the list of what has been said.

import { el, show } from "../dom.js";
import { duration, parseDuration } from "../format.js";
import { get, Refusal, send } from "../gateway.js";
import { nameOf } from "../map/lanes.js";
import { spellAt } from "./recording.js";

const USUAL_S = 10;
const INSTANT_S = 0.001;

export class Marker {
  #form = markForm();
  #status = el("p.quiet", { id: "mark-status", role: "status" }, "Choose a squad, or a spell in its timeline.");
  #key = el("input", { type: "password", autocomplete: "off" });
  #keyLabel = el("label", { id: "mark-key", hidden: "" }, "Admin key", this.#key);
  #list = el("ul", { id: "marks", "aria-label": "Corrections" });
  #labels = { formation: [], tactic: [] };
  #squad;
  #offered; // the spell or the mark that the form was filled in from
  #times = {}; // exactly, since the form rounds them
  #isEdited = false;
  #isBusy = false;

  card = el(
    "section.card",
    el("header", el("h2", "Correct a label")),
    this.#status,
    this.#form,
    this.#keyLabel,
    this.#list,
  );

  /** `now` gives the clock's time and `seek` sets it. `onChange` is called when a mark is added or taken back. */
  constructor(recording, now, seek, onChange, signal) {
    Object.assign(this, { recording, now, onChange });
    const form = this.#form;
    get("dashboard/labels", {}, signal).then(
      (labels) => ((this.#labels = labels), this.offer(this.#squad?.key, form.kind.value)),
      (error) => show(this.#status, error.message),
    );
    form.kind.onchange = () => this.offer(this.#squad.key, form.kind.value);
    form.onsubmit = (event) => (event.preventDefault(), this.#save());
    for (const field of ["from", "to"]) {
      form[field].oninput = () => {
        this.#times[field] = recording.start + parseDuration(form[field].value);
        this.#isEdited = true;
      };
      form.querySelector(`[data-sets=${field}]`).onclick = () => (this.#set(field, now()), (this.#isEdited = true));
    }
    this.#list.onclick = ({ target }) => {
      const mark = recording.match.marks.find(({ id }) => id === target.closest("li")?.dataset.key);
      if (target.matches(".undo")) this.#takeBack(mark);
      else if (mark) seek(mark.start_ts);
    };
    this.#showMarks();
  }

  offer(key, kind) {
    this.#squad = this.recording.squads.find((squad) => squad.key === key);
    if (!this.#squad) return;
    show(this.#status, this.#squad.name);
    this.#form.hidden = this.#isEdited = false;
    this.#form.kind.value = kind === "tactic" ? "tactic" : "formation";
    this.#form.label.replaceChildren(...this.#labels[this.#form.kind.value].map((label) => el("option", label)));
    this.#offered = null;
    this.follow();
  }

  /** Fill the form in with the spell or the mark that the clock is in, unless the reader has set its times. */
  follow() {
    if (!this.#squad || this.#isEdited) return;
    const [kind, ts] = [this.#form.kind.value, this.now()];
    const spell = spellAt([...this.#squad[`${kind}s`], ...this.#squad.marks.filter((mark) => mark.kind === kind)], ts);
    this.#set("from", spell?.start_ts ?? ts);
    this.#set("to", spell?.end_ts ?? Math.min(ts + USUAL_S, this.recording.end));
    if (spell !== this.#offered) this.#form.label.value = spell?.label ?? "none";
    this.#offered = spell;
  }

  #set(field, ts) {
    this.#times[field] = ts;
    this.#form[field].value = duration(ts - this.recording.start);
  }

  #save() {
    const [{ kind, label }, { match, round, start, end }, { from, to }] = [this.#form, this.recording, this.#times];
    const { team, squad_id, name, [`${kind.value}s`]: spells } = this.#squad;
    if (!(start <= from && from < to && to <= end)) {
      return show(this.#status, `Give two times in order, from 0:00 to ${duration(end - start)}.`);
    }
    // A spell ends at the first tick of the next, which is no part of it.
    const stretch = { start_ts: from, end_ts: spells.some((spell) => spell.start_ts === to) ? to - INSTANT_S : to };
    const mark = { match_id: match.review.match_id, round, team, squad_id, kind: kind.value, label: label.value };
    this.#change(`${name} is marked as ${label.value}.`, async () => {
      const saved = await send("POST", "v1/history/marks", { ...mark, ...stretch }, this.#key.value);
      this.#forget(saved);
      match.marks.push(saved);
    });
  }

  #takeBack(mark) {
    this.#change("The mark is taken back.", async () => {
      await send("DELETE", `v1/history/marks/${mark.id}`, undefined, this.#key.value);
      this.#forget(mark);
    });
  }

  #forget({ id }) {
    const { marks } = this.recording.match;
    marks.splice(0, Infinity, ...marks.filter((mark) => mark.id !== id));
  }

  async #change(done, request) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    try {
      await request();
      this.#isEdited = false;
      this.follow();
      this.#showMarks();
      this.onChange();
      show(this.#status, done);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const needsKey = [401, 403].includes(error.status);
      this.#keyLabel.hidden &&= !needsKey;
      show(this.#status, needsKey ? "Marking needs an admin key." : error.message);
    } finally {
      this.#isBusy = false;
    }
  }

  #showMarks() {
    const { match, round, start } = this.recording;
    const entry = (mark) => {
      const words = `${duration(mark.start_ts - start)} to ${duration(mark.end_ts + INSTANT_S - start)}`;
      const said = el("button.link", `${nameOf(mark)}: ${mark.label}, ${words}`);
      return el("li", { "data-key": mark.id }, said, el("button.link.undo", "Take back"));
    };
    show(this.#list, match.marks.filter((mark) => mark.round === round).map(entry));
  }
}

function markForm() {
  const time = (name, words) =>
    el("label", words, el("input", { name, required: "", placeholder: "m:ss", autocomplete: "off" }));
  const setter = (name, words) => el("button.link", { type: "button", "data-sets": name }, `${words} the clock’s time`);
  return el(
    "form",
    { id: "mark-form", hidden: "" },
    el("select", { name: "kind", "aria-label": "What to correct" }, el("option", "formation"), el("option", "tactic")),
    el("select", { name: "label", "aria-label": "The right label", required: "" }),
    [time("from", "From"), time("to", "To"), setter("from", "From"), setter("to", "To")],
    el("button.button", "Mark"),
  );
}
