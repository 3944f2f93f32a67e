// A season of a team, a squad or a player, as one file: their matches, their trend, and the fights they win and lose.

import { between, byId, cut, el, empty } from "../dom.js";
import { counted, figure, percent, sum } from "../format.js";
import { axis } from "../map/lanes.js";
import { lineChart, roundUp, scale } from "./strength.js";
import { sortableTable } from "./table.js";
import { SCORES, section, tally } from "./view.js";

const FORM = 5; // the trend is a mean over this many matches
const FEWEST_FIGHTS = 10; // with fewer decided fights than this, a share is dimmed, and stays out of the story
const RANGES_M = [25, 100, 300];
const MOST_ROWS = 8;
const COLOURS = { won: "var(--accent)", lost: "var(--down)", undecided: "var(--quiet)" };

const season = JSON.parse(byId("data").textContent);
const matches = season.matches.map((match, n) => ({ ...match, number: n + 1 }));
const { fights } = season;
// A match in which both sides have a squad of the name is listed for each.
const onBothSides = matches.length - new Set(matches.map((match) => match.match_id)).size;

const outcome = ({ won }) => (won === null ? "undecided" : won ? "won" : "lost");
const record = (rows) => [true, false].map((won) => rows.filter((row) => row.won === won).length);
const lead = ({ kills, deaths }) => kills - deaths;
const mean = (rows, amount) => sum(rows, amount) / rows.length;
const signed = (value) => `${value <= -0.05 ? "−" : value >= 0.05 ? "+" : ""}${figure(Math.abs(value))}`;

function rangeBand(metres) {
  const n = RANGES_M.findIndex((limit) => metres < limit);
  return n === 0
    ? `under ${RANGES_M[0]} m`
    : n < 0
      ? `over ${RANGES_M.at(-1)} m`
      : `${RANGES_M[n - 1]} to ${RANGES_M[n]} m`;
}

// Each way to divide the fights: a title, what a fight counts as, and how that reads in a sentence.
const SPLITS = [
  [
    "First blood, which settles most short fights",
    (f) => f.struck_first !== null && (f.struck_first ? "struck first" : "were struck first"),
    (words) => `when they ${words}`,
  ],
  [
    "Numbers",
    (f) => ["outnumbered", "evenly matched", "the larger squad"][1 + Math.sign(f.size - f.enemy_size)],
    (words) => `when ${words}`,
  ],
  ["Range", (f) => f.range_m !== null && rangeBand(f.range_m), (words) => `at ranges of ${words}`],
  ["Formation going in", (f) => f.formation?.replace(/^none$/, "no formation"), (words) => `going in as ${words}`],
  ["Tactic going in", (f) => f.tactic ?? "no tactic", (words) => `with ${words}`],
  ["Enemy squad", (f) => f.enemy, (words) => `against ${words}`],
].map(([title, of, phrase]) => {
  const groups = [...Map.groupBy(fights.filter(of), of)].map(([words, rows]) => {
    const [won, lost] = record(rows);
    return { words, won, lost, all: rows.length, share: won / (won + lost), phrase: phrase(words) };
  });
  return { title, groups: groups.sort((a, b) => b.all - a.all).slice(0, MOST_ROWS) };
});

function story() {
  const [[won, lost], [fightsWon, fightsLost]] = [matches, fights].map(record);
  const half = Math.floor(matches.length / 2);
  const [before, after] = [matches.slice(0, half), matches.slice(-half)].map((rows) => signed(mean(rows, lead)));
  // First blood is one of the losses that decide a fight, so it would always come top.
  const sound = SPLITS.slice(1).flatMap(({ groups }) =>
    groups.filter((group) => group.won + group.lost >= FEWEST_FIGHTS),
  );
  const [best, worst] = [0, -1].map((n) => sound.toSorted((a, b) => b.share - a.share).at(n));
  const told = ({ phrase, won, lost }) => `${phrase} (${won} won, ${lost} lost)`;
  return [
    `${season.name} played ${counted(matches.length, "match", "matches")}, won ${won} and lost ${lost}.`,
    onBothSides > 0 &&
      `That counts ${counted(onBothSides, "match", "matches")} again, since another side also had a squad of this name. For one side’s season, add --team.`,
    half > 1 && `Kills less deaths went from ${before} a match in the first ${half} to ${after} in the last ${half}.`,
    fights.length > 0 &&
      `Of ${counted(fights.length, "fight")}, they won ${figure(fightsWon)} and lost ${figure(fightsLost)}.`,
    best?.share > worst?.share && `They did best ${told(best)}, and worst ${told(worst)}.`,
  ].map((sentence) => sentence && el("p", sentence));
}

function trend() {
  const top = roundUp(Math.max(...matches.map((match) => Math.abs(lead(match)))));
  const [x, y] = [(n) => n / matches.length, (value) => 0.5 + value / top / 2];
  const bars = matches.map((match, n) => {
    const [low, high] = [y(0), y(lead(match))].sort((a, b) => a - b);
    const place = `${between(x(n + 0.15), x(n + 0.85))}; bottom: ${100 * low}%; height: ${100 * (high - low)}%`;
    const title = `${match.match_id}: ${outcome(match)}, ${counted(match.kills, "kill")}, ${counted(match.deaths, "death")}`;
    return el("i.bar", { style: `${place}; background: ${COLOURS[outcome(match)]}`, title });
  });
  const points = matches.map((_, n) => [x(n + 0.5), y(mean(matches.slice(Math.max(0, n + 1 - FORM), n + 1), lead))]);
  const line = lineChart(
    [{ colour: "var(--text)", points }],
    "Kills less deaths in each match. The table has the figures.",
  );
  const key = Object.entries(COLOURS).map(([words, colour]) =>
    el("span", el("i.team", { style: `background: ${colour}` }), words),
  );
  return [
    el("p.readout", key, el("span.quiet", `The line is the mean of the last ${FORM}.`)),
    el("div.graph", scale(signed(top), 0, signed(-top)), el("div.chart", bars, line), axis(["first match", "latest"])),
  ];
}

function split({ title, groups }) {
  const row = ({ words, won, lost, all, share }) => {
    const part = (from, to, colour) => el("i", { style: `${between(from / all, to / all)}; background: ${colour}` });
    return el(
      won + lost < FEWEST_FIGHTS ? "li.few" : "li",
      el("span.name", { title: words }, words),
      el("span.meter", part(0, won, COLOURS.won), part(all - lost, all, COLOURS.lost)),
      el("span.value", `${won}–${lost}`),
      el("b.value", won + lost ? percent(share) : "–"),
    );
  };
  return groups.length > 0 && el("div", el("h3", title), el("ul.split", groups.map(row)));
}

function matchTable() {
  const byMatch = Map.groupBy(fights, (fight) => fight.match_id);
  const own = ({ match_id: id, team }) => byMatch.get(id)?.filter((fight) => !onBothSides || fight.team === team) ?? [];
  const fought = (n) => (match) => (fights.length ? record(own(match))[n] : null);
  const columns = [
    {
      title: "Match",
      value: (match) => match.number,
      rises: true,
      cell: (match) => el("span.who", cut(match.match_id)),
    },
    {
      title: "Result",
      value: outcome,
      cell: (match) => el("b", { style: `color: ${COLOURS[outcome(match)]}` }, outcome(match)),
    },
    ...SCORES,
    { title: "Fights won", value: fought(0) },
    { title: "Fights lost", value: fought(1) },
    { title: "Side", value: (match) => match.team },
    { title: "Map", value: (match) => match.map },
  ];
  return sortableTable("Matches", columns, matches, "Match");
}

const total = (field) => figure(sum(matches, (match) => match[field]));
const caveat = `Won–lost, and the share won of those that had a winner. A row with under ${FEWEST_FIGHTS} is dimmed. These are associations, not causes.`;
byId("page").append(
  el(
    "article.review",
    el(
      "section.card.hero",
      el("div.story", el("p.kicker", `A ${season.kind}’s season`), el("h1", season.name), story()),
      el(
        "div.teams",
        el(
          "div.side",
          el("h3", "Matches and fights"),
          el("dl.tallies", tally(record(matches).join("–"), "matches"), tally(record(fights).join("–"), "fights")),
        ),
        el(
          "div.side",
          el("h3", "Lives"),
          el(
            "dl.tallies",
            tally(total("kills"), "kills"),
            tally(total("deaths"), "deaths"),
            tally(total("team_kills"), "team kills"),
          ),
        ),
      ),
    ),
    section("Kills less deaths, match by match", null, trend()),
    section(
      "The fights that they win and lose",
      null,
      fights.length ? [el("div.splits", SPLITS.map(split)), el("p.quiet", caveat)] : empty("No fights"),
    ),
    section("Matches", null, matchTable()),
    el("footer.quiet", "Made by squadsense. Formations and tactics are a model’s reading of where people stood."),
  ),
);
