// Each style's life, from its birth to the present or to its merge.

import { between, el, empty } from "../dom.js";
import { moment } from "../format.js";

const LIVES_SHOWN = 40;
const PAST_SHARE = 0.9; // the axis ends at the last change, and the living run on past it

export function lineage(history) {
  const births = history.filter(({ kind }) => kind === "birth").slice(-LIVES_SHOWN);
  if (!births.length) return empty("Nothing yet", "Styles are born, merge and die as results come in.");
  const names = new Map(history.map(({ style_id, name }) => [style_id, name]));
  const ends = new Map(history.filter(({ kind }) => kind !== "birth").map((end) => [end.style_id, end]));
  const times = history.slice(history.indexOf(births[0])).map(({ ts }) => ts);
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const place = (ts) => (PAST_SHARE * (ts - first)) / (last - first || 1);

  const life = (birth) => {
    const end = ends.get(birth.style_id);
    const from = place(birth.ts);
    const style = between(from, end ? Math.max(from, place(end.ts)) : 1);
    return el(
      `li.life.${end ? "ended" : "living"}`,
      el("span.name", birth.name),
      el("span.track", el("i", { style })),
      el("span.quiet", story(birth, end, names)),
    );
  };
  const axis = [...new Set([first, last])].map((ts) => el("span", moment(ts)));
  return [el("ol", births.map(life)), el("div.axis", axis)];
}

function story(birth, end, names) {
  const parent = names.has(birth.parent_id) ? ` from ${names.get(birth.parent_id)}` : "";
  const born = `Born ${moment(birth.ts)}${parent}.`;
  if (!end) return born;
  const fate = end.kind === "merge" ? `Merged into ${names.get(end.successor_id) ?? "another"}` : "Died";
  return `${born} ${fate}, ${moment(end.ts)}.`;
}
