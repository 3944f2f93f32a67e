// How formations, tactics and teams are told apart: by a shape and a name, with colour only as a help.

import { cut, el } from "../dom.js";

// The dots are column and row on a grid from 0 to 4, with the squad moving up.
const FORMATIONS = new Map([
  ["wedge", { colour: "#5eead4", dots: "20 12 32 04 44" }],
  ["line", { colour: "#fcd34d", dots: "02 22 42" }],
  ["column", { colour: "#c4b5fd", dots: "20 22 24" }],
  ["arrow", { colour: "#bef264", dots: "20 11 31 02 42 22 24" }],
  ["cluster", { colour: "#f9a8d4", dots: "11 31 22 13 33" }],
  ["none", { colour: "#94a3b8", dots: "01 40 34" }],
]);
const TAUGHT = { colour: "#e2e8f0", dots: "" }; // a studio's own formation

const TACTICS = new Map([
  ["ambush", "#f87171"],
  ["lure", "#f0abfc"],
  ["flank", "#fdba74"],
  ["assault", "#fb7185"],
  ["bounding", "#a3e635"],
  ["withdraw", "#a5b4fc"],
  ["siege", "#facc15"],
  ["fortify", "#67e8f9"],
]);

// A team whose name has one of these words is always drawn in that colour. Arma's sides have colours of their own.
const LOOKS = [
  { words: /blu|\bwest\b/i, colour: "#60a5fa", shape: "circle" },
  { words: /(?<![a-z])red|opfor|\beast\b|orange/i, colour: "#fb8a6b", shape: "diamond" },
  { words: /green|\bguer\b|independent/i, colour: "#86efac", shape: "square" },
  { words: /purple|\bciv/i, colour: "#d8b4fe", shape: "triangle" },
  { words: /yellow|gold/i, colour: "#fde047", shape: "pentagon" },
];
const NO_TEAM = { colour: "#cbd5e1", shape: "circle" };

export const formation = (label) => FORMATIONS.get(label) ?? TAUGHT;

export const tactic = (label) => ({ colour: TACTICS.get(label) ?? formation("none").colour });

export const tacticWords = ({ label, phase }) => (phase ? `${label} ${phase}` : label);

export const tacticName = (spell) => el("b", { style: `color: ${tactic(spell.label).colour}` }, tacticWords(spell));

/** Each team's look, by its name. Those that are named for a colour choose first. */
export class Sides extends Map {
  constructor(teams = []) {
    const names = [...new Set(teams)].filter((name) => name != null);
    super(names.map((name) => [name, null]));
    const free = () => LOOKS.filter((look) => ![...this.values()].includes(look));
    const namedFor = (name) => free().find(({ words }) => words.test(name));
    for (const name of names) this.set(name, namedFor(name));
    names.forEach((name, n) => this.set(name, this.get(name) ?? free()[0] ?? LOOKS[n % LOOKS.length]));
  }

  of(name) {
    return this.get(name) ?? NO_TEAM;
  }
}

export function formationIcon(label) {
  const dots = formation(label).dots.match(/\d\d/g) ?? [];
  return el(
    "span.dots",
    dots.map(([column, row]) => el("i", { style: `left: ${3 * column}px; top: ${3 * row}px` })),
  );
}

export const formationName = (label) =>
  el("span.formation", { style: `color: ${formation(label).colour}` }, formationIcon(label), el("b", label));

export const teamMark = ({ shape, colour }) => el(`i.team.${shape}`, { style: `background: ${colour}` });

/** A team, a squad or a player, after the mark of their side. */
export const teamName = (name, look) => el("span.who", { title: name }, teamMark(look), cut(name));
