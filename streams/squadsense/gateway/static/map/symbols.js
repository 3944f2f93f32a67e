// How formations, tactics and teams are told apart: by a shape and a name, with colour only as a help.

import { el } from "../dom.js";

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

const TEAMS = [
  { name: "blue", colour: "#60a5fa", shape: "circle" },
  { name: "red", colour: "#fb8a6b", shape: "diamond" },
  { name: "green", colour: "#86efac", shape: "square" },
  { name: "purple", colour: "#e9d5ff", shape: "triangle" },
];

export const formation = (label) => FORMATIONS.get(label) ?? TAUGHT;

export const tactic = (label) => ({ colour: TACTICS.get(label) ?? formation("none").colour });

export const tacticWords = ({ label, phase }) => (phase ? `${label} ${phase}` : label);

export const team = (side) => TEAMS[side % TEAMS.length];

/** Gives each team the first side that is free, unless it is named for the colour of another. */
export class Sides extends Map {
  of(name) {
    if (!this.has(name)) {
      const own = TEAMS.findIndex((look) => look.name === name?.toLowerCase());
      let side = Math.max(own, 0);
      while ([...this.values()].includes(side)) side++;
      this.set(name, side);
    }
    return this.get(name);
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

export const teamMark = (side) => el(`i.team.${team(side).shape}`, { style: `background: ${team(side).colour}` });
