// The review of a match: its story, each side's strength, where people fell, the fights and the scoreboard.

import { el, empty, meter } from "../dom.js";
import { counted, duration, figure, moment, percent } from "../format.js";
import { keyOf, nameOf } from "../map/lanes.js";
import { MatchMap } from "../map/map.js";
import { formationName, tacticName, teamName } from "../map/symbols.js";
import { killWords, LEAD_IN_S } from "../matches/overview.js";
import { fightLink, headline, lossesIn, MatchClock, story, turningPoint } from "./story.js";
import { strengthChart } from "./strength.js";
import { sortableTable } from "./table.js";

const PINNED = 5;
const FIGHTS_AT_FIRST = 6;
const UNIX_TIME = 1e8;

export const section = (title, note, ...content) => el("section.card", el("header", el("h2", title), note), content);

export const tally = (value, words) =>
  el("div", el("dd", value), el("dt", value === "1" ? words.replace(/s\b/, "") : words));

export function reviewPage(match, signal) {
  const { review } = match;
  const clock = new MatchClock(review.rounds);
  const swing = turningPoint(review, clock);
  const fights = review.fights
    .toSorted((a, b) => lossesIn(b) - lossesIn(a))
    .map((fight, n) => ({ ...fight, number: n + 1 }));
  const deadliest = fights.filter(lossesIn).slice(0, PINNED);
  const facts = [
    review.map,
    review.start_ts > UNIX_TIME && moment(review.start_ts),
    clock.length > 0 && duration(clock.length),
  ];
  return el(
    "article.review",
    el(
      "section.card.hero",
      el(
        "div.story",
        el("p.kicker", ["Match review", ...facts].filter(Boolean).join(" · ")),
        el("h1", headline(review)),
        story(match, clock, swing, deadliest[0]),
      ),
      el(
        "div.teams",
        review.teams.map((team) => teamCard(team, match)),
      ),
    ),
    review.strength.length > 0 &&
      el(
        "div.pair",
        strength(match, clock, swing),
        section(
          "Where they fell",
          el("span.quiet", "Click one to watch it"),
          deathMap(match, clock, deadliest, signal),
        ),
      ),
    fightList(match, clock, fights),
    review.squads.length > 0 && section(counted(review.squads.length, "squad"), null, squadBoard(match)),
    review.players.length > 0 && playerBoard(match),
    el("footer.quiet", "Made by squadsense. Formations and tactics are a model’s reading of where people stood."),
  );
}

function teamCard({ team, players, kills, deaths, team_kills: own }, { sides, review }) {
  const look = sides.of(team);
  const won = review.fights.filter((fight) => fight.winner !== null && fight.sides[fight.winner].team === team);
  return el(
    "div.side",
    { style: `--side: ${look.colour}` },
    el("h3", teamName(team, look), team === review.winner && el("span.badge", "Winner")),
    el(
      "dl.tallies",
      [tally(figure(players), "fielded"), tally(figure(kills), "kills"), tally(figure(deaths), "deaths")],
      [tally(figure(own), "team kills"), review.fights.length > 0 && tally(figure(won.length), "fights won")],
    ),
  );
}

function strength(match, clock, swing) {
  const measure = el(
    "select",
    { "aria-label": "What the chart counts" },
    el("option", "In play"),
    el("option", "Deaths so far"),
  );
  const chart = el("div.contents");
  measure.onchange = () => chart.replaceChildren(...strengthChart(match, clock, swing, measure.selectedIndex > 0));
  measure.onchange();
  return section("Strength", measure, chart);
}

function deathMap(match, clock, deadliest, signal) {
  const { review, sides, link, pictures } = match;
  const deaths = review.kills.flatMap((kill, number) => {
    const { round, ts, victim } = kill;
    if (!victim?.at) return [];
    const href = link(round, ts - LEAD_IN_S, { squad: keyOf(victim), kill: number, follow: 1 });
    return {
      ...victim.at,
      look: sides.of(victim.team),
      href,
      title: [clock.words(round, ts), ...killWords(kill, match)].join("\n"),
    };
  });
  if (!deaths.length) return empty("No deaths to show");
  const pins = deadliest
    .filter(({ at }) => at)
    .map((fight) => ({
      ...fight.at,
      number: fight.number,
      href: fightLink(match, fight),
      title: fight.sides.map(nameOf).join(" against "),
    }));
  const frame = el("div.map");
  new MatchMap(
    frame,
    {
      id: "deaths",
      label: "Where people died. The playback lists each death in words.",
      sceneAt: () => ({ deaths, pins, sides, mirrored: review.mirrored }),
      onPick: ({ href }) => (location.hash = href),
      mapName: review.map ?? review.match_id,
      pictures,
    },
    signal,
  );
  return el("div.map-frame", frame);
}

function fightList(match, clock, fights) {
  if (!fights.length)
    return section("Fights", null, empty("No fights", "A fight is two enemy squads who trade hits or kills."));
  const openings = Map.groupBy(match.review.openings, ({ fight_id: id }) => id);
  const order = el(
    "select",
    { "aria-label": "Order of the fights" },
    el("option", "Deadliest first"),
    el("option", "As they happened"),
  );
  const [list, more] = [el("ol.fights"), el("button.link.more", `Show all ${fights.length}`)];
  more.hidden = fights.length <= FIGHTS_AT_FIRST;
  const elapsed = ({ round, start_ts: ts }) => clock.elapsed(round, ts);
  order.onchange = () => {
    const sorted = order.selectedIndex ? fights.toSorted((a, b) => elapsed(a) - elapsed(b)) : fights;
    const shown = more.hidden ? sorted : sorted.slice(0, FIGHTS_AT_FIRST);
    list.replaceChildren(...shown.map((fight) => fightCard(match, clock, fight, openings.get(fight.fight_id))));
  };
  more.onclick = () => ((more.hidden = true), order.onchange());
  order.onchange();
  return section(counted(fights.length, "fight"), order, list, more);
}

function fightCard(match, clock, fight, openings = []) {
  const { number, round, start_ts: start, end_ts: end, range_m: range, first_blood: first, winner } = fight;
  const side = ({ lost, members, ...squad }, n) => {
    const { formation, tactic, phase } = openings.find((opening) => opening.side === n) ?? {};
    return el(
      "div.belligerent",
      el("b", teamName(nameOf(squad), match.sides.of(squad.team)), n === winner && el("span.badge", "Won")),
      el("span.losses", el("b", lost), el("span.quiet", " lost")),
      el(
        "span.going-in",
        n === first && el("span.first", "struck first"),
        formation && formation !== "none" ? formationName(formation) : el("span", "no formation"),
        tactic && tacticName({ label: tactic, phase }),
        el("span", { title: members.map(match.nameOf).join(", ") }, `${members.length} strong`),
      ),
    );
  };
  const facts = [
    end - start >= 1 && `lasted ${duration(end - start)}`,
    range !== null && `at ${figure(Math.round(range))} m`,
  ];
  const heading = el(
    "p.when",
    number <= PINNED && lossesIn(fight) > 0 && el("span.pin", number),
    el("b", clock.words(round, start)),
    el("span.quiet", facts.filter(Boolean).join(" ")),
    el("span.watch", "Watch"),
  );
  const sides = fight.sides.map(side);
  return el("li", el("a.fight", { href: fightLink(match, fight) }, heading, first === 1 ? sides.toReversed() : sides));
}

export const SCORES = [
  { title: "Kills", about: "Team kills are not counted here", value: (row) => row.kills },
  { title: "Deaths", value: (row) => row.deaths },
  { title: "Team kills", value: (row) => row.team_kills, cell: ({ team_kills: n }) => (n ? el("span.warning", n) : n) },
];

/** The kills, with a bar beside them. */
function scores(rows) {
  const most = Math.max(1, ...rows.map(({ kills }) => kills));
  return SCORES.with(0, { ...SCORES[0], cell: ({ kills }) => el("span.measured", meter(kills / most), kills) });
}

function squadBoard({ review: { squads, fights }, sides }) {
  const results = Map.groupBy(
    fights.flatMap(({ sides, winner }) =>
      sides.map((side, n) => ({ ...side, won: winner === null ? null : winner === n })),
    ),
    keyOf,
  );
  const record = (won) => (squad) =>
    fights.length ? (results.get(keyOf(squad)) ?? []).filter((side) => side.won === won).length : null;
  const columns = [
    { title: "Squad", value: nameOf, cell: (squad) => teamName(nameOf(squad), sides.of(squad.team)) },
    ...scores(squads),
    { title: "Fights won", value: record(true) },
    { title: "Fights lost", value: record(false) },
    { title: "Players", value: (squad) => squad.players },
  ];
  return sortableTable("Squads", columns, squads, "Kills");
}

function playerBoard({ review: { players }, sides, nameOf: nameOfUnit }) {
  const name = ({ id }) => nameOfUnit(id);
  const columns = [
    {
      title: "Player",
      value: name,
      cell: (row) => el("span.who", teamName(name(row), sides.of(row.team)), row.ai && el("small", "AI")),
    },
    ...scores(players),
    {
      title: "In slot",
      about: "The share of their time under a formation order for which they were in position",
      value: (row) => row.in_slot,
      cell: (row) => percent(row.in_slot),
    },
    { title: "Squad", value: (row) => nameOf(row) || null },
    { title: "Longest kill", value: (row) => row.longest_m, cell: (row) => `${figure(Math.round(row.longest_m))} m` },
    { title: "Best weapon", value: (row) => row.weapon },
  ];
  const search = el("input", {
    type: "search",
    placeholder: "Find a player or squad",
    "aria-label": "Find a player or squad",
  });
  const board = el("div");
  search.oninput = () => {
    const found = players.filter((row) =>
      `${name(row)} ${nameOf(row)}`.toLowerCase().includes(search.value.toLowerCase()),
    );
    board.replaceChildren(
      found.length ? sortableTable("Players", columns, found, "Kills") : empty("Nobody matches that"),
    );
  };
  search.oninput();
  return section(counted(players.length, "player"), search, board);
}
