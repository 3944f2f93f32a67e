// How often each role, map and archetype wins.

import { between, el } from "../dom.js";
import { counted, percent } from "../format.js";
import { folded } from "./folded.js";

const KEY =
  "These count each player’s last 200 results or so, and the line is a 95% interval. A choice may win often only " +
  "because good players pick it, so the hollow mark allows for who picks it, by comparing each player with " +
  "themselves. Where that says little, it is shrunk towards the overall rate. For an archetype, it is what the " +
  "members’ picks would win in anyone’s hands.";

export function winning(rates) {
  const ofKind = (kind) => rates.filter((rate) => rate.kind === kind);
  const axis = el("div.axis", [0, 0.5, 1].map(percent).map((mark) => el("span", mark)));
  const group = (kind) =>
    el(
      "div",
      el("div.win", el("h3", `By ${kind}`), axis.cloneNode(true), el("small", "won"), el("small", "allowing")),
      folded(ofKind(kind).map(row), "less played"),
    );
  return [el("p.quiet", KEY), el("div.effects.wins", [...new Set(rates.map(({ kind }) => kind))].map(group))];
}

function row({ name, results, rate, low, high, adjusted, adjusted_low, adjusted_high }) {
  const interval = (kind, from, at, to) => [
    el(`i.interval.${kind}`, { style: between(from, to) }),
    el(`i.up.${kind}`, { style: between(at, at) }),
  ];
  const isAdjusted = adjusted !== null;
  const words =
    `${percent(low)} to ${percent(high)} in ${counted(results, "result")}` +
    (isAdjusted ? `; allowing for who picks it, ${percent(adjusted_low)} to ${percent(adjusted_high)}` : "");
  return el(
    "li.effect.win",
    el("span.name", { title: name }, name, el("small", String(results))),
    el("span.track", { role: "img", title: words }, [
      interval("raw", low, rate, high),
      isAdjusted && interval("adjusted", adjusted_low, adjusted, adjusted_high),
    ]),
    el("span.value", percent(rate)),
    el("span.value.quiet", isAdjusted && percent(adjusted)),
  );
}
