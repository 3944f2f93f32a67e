// A match in a few sentences: who won, what it cost, the turning point and the deadliest fight.

import { el } from "../dom.js";
import { counted, duration, figure, sum } from "../format.js";
import { clamp, least } from "../map/geometry.js";
import { keyOf, nameOf } from "../map/lanes.js";
import { LEAD_IN_S } from "../matches/overview.js";

const SWING = { share: 0.1, shortestS: 20, longestS: 600, leastLives: 2 };

const list = (items) => new Intl.ListFormat("en").format(items);

/** The match's rounds laid end to end, as one clock. */
export class MatchClock {
  constructor(rounds) {
    this.length = 0;
    this.rounds = rounds.map((round) => {
      const offset = this.length;
      this.length += round.end_ts - round.start_ts;
      return { ...round, offset };
    });
    this.byName = new Map(this.rounds.map((round) => [round.round, round]));
  }

  elapsed(round, ts) {
    const { offset = 0, start_ts: start = ts, end_ts: end = ts } = this.byName.get(round) ?? {};
    return offset + clamp(ts, start, end) - start;
  }

  /** The round and the `ts` at so many seconds in. */
  moment(elapsed) {
    const { round, offset, start_ts: start } = this.rounds.findLast((each) => each.offset <= elapsed) ?? this.rounds[0];
    return [round, start + elapsed - offset];
  }

  words(round, ts) {
    const time = duration(Math.max(ts - (this.byName.get(round)?.start_ts ?? 0), 0));
    return this.rounds.length > 1 && round !== null ? `${time} of round ${round}` : time;
  }
}

export const lossesIn = ({ sides }) => sum(sides, ({ lost }) => lost);

/** The address of the playback just before a fight, following whoever struck first. */
export const fightLink = ({ link }, { round, start_ts: ts, sides, first_blood: first }) =>
  link(round, ts - LEAD_IN_S, { squad: keyOf(sides[first ?? 0]), follow: 1 });

export function headline({ winner, teams }) {
  const others = teams.map(({ team }) => team).filter((team) => team !== winner);
  if (winner === null) return teams.length > 1 ? others.join(" against ") : "No winner";
  return others.length === 1 ? `${winner} beat ${others[0]}` : `${winner} won`;
}

/**
 * The stretch, of a tenth of the match at most, in which the winner gained most in lives; with no winner, anyone.
 * A gain that was all given back turned nothing, so if the winner ends ahead, it must be ahead from then on.
 */
export function turningPoint({ kills, winner, teams }, clock) {
  const deaths = kills
    .filter(({ victim }) => victim?.team != null)
    .map((kill) => ({ ...kill, at: clock.elapsed(kill.round, kill.ts) }))
    .sort((a, b) => a.at - b.at);
  const longestS = clamp(SWING.share * clock.length, SWING.shortestS, SWING.longestS);
  let best = null;
  for (const team of teams.length < 2 ? [] : teams.map((each) => each.team)) {
    if (winner !== null && team !== winner) continue;
    let lead = 0;
    const lastLevel = deaths
      .map(({ victim }) => (lead += victim.team === team ? -1 : 1))
      .findLastIndex((each) => each <= 0);
    const earliestEnd = winner !== null && lead > 0 ? lastLevel + 1 : 0;
    deaths.forEach((first, start) => {
      let [own, enemy] = [0, 0];
      for (let n = start; deaths[n]?.at <= first.at + longestS && deaths[n].round === first.round; n++) {
        if (deaths[n].victim.team === team) own++;
        else enemy++;
        // Of two stretches with the same gain, the shorter.
        const gain = enemy - own - (deaths[n].at - first.at) / (2 * longestS);
        if (n >= earliestEnd && enemy - own >= SWING.leastLives && !(gain <= best?.gain))
          best = { gain, team, own, enemy, first, last: deaths[n] };
      }
    });
  }
  return best;
}

export function story(match, clock, swing, deadliest) {
  const { review } = match;
  const sentences = [
    outcome(review, clock),
    cost(review),
    swing && turn(match, clock, swing),
    deadliest && fight(match, clock, deadliest),
    best(match),
  ];
  return sentences.filter(Boolean).map((sentence) => el("p", sentence));
}

function outcome({ winner, ended, rounds, players }, clock) {
  const length = rounds.length ? ` after ${duration(clock.length)}` : "";
  const won = rounds.filter((round) => round.winner === winner).length;
  const score = rounds.length > 1 && won > 0 ? `, taking ${won} of ${rounds.length} rounds` : "";
  const bots = players.filter(({ ai }) => ai).length;
  const who = list(
    [players.length > bots && counted(players.length - bots, "player"), bots && counted(bots, "AI unit")].filter(
      Boolean,
    ),
  );
  const result =
    winner !== null
      ? `${winner} won${length}${score}.`
      : `${ended ? "It ended" : "The recording stops"}${length} with no winner named.`;
  return `${result} ${who && `${who} took part.`}`;
}

function cost({ teams, players, kills }) {
  if (!kills.length) return "No kills were recorded.";
  const respawns = players.some(({ deaths }) => deaths > 1);
  const each = teams.map(
    ({ team, deaths, players: size }) => `${figure(deaths)}${respawns ? "" : ` of ${figure(size)}`} for ${team}`,
  );
  const own = kills.filter((kill) => kill.team_kill).length;
  const total = `It cost ${counted(kills.length, "life", "lives")}${teams.length ? `: ${list(each)}` : ""}.`;
  return [total, own > 0 && ` Of those, ${counted(own, "was a team kill", "were team kills")}.`];
}

function turn({ review, link }, clock, { team, own, enemy, first, last }) {
  const others = review.teams.length === 2 ? review.teams.find((each) => each.team !== team).team : "the other sides";
  const when = el("a", { href: link(first.round, first.ts - LEAD_IN_S) }, clock.words(first.round, first.ts));
  const name = review.winner === null ? "The biggest swing" : "The turning point";
  const span = last.at - first.at < 1 ? "at one stroke" : `within ${duration(last.at - first.at)}`;
  return [
    `${name} came at `,
    when,
    `: ${span}, ${others} lost ${figure(enemy)} and ${team} ${own ? `lost ${figure(own)}` : "nobody"}.`,
  ];
}

function fight(match, clock, deadliest) {
  const { round, start_ts: ts, sides, first_blood: first } = deadliest;
  const [one, other] = first === 1 ? sides.toReversed() : sides;
  const when = el("a", { href: fightLink(match, deadliest) }, clock.words(round, ts));
  const opening =
    first === null ? `${nameOf(one)} met ${nameOf(other)}` : `${nameOf(one)} struck first at ${nameOf(other)}`;
  return [
    "The deadliest fight began at ",
    when,
    `. ${opening}, killed ${other.lost || "nobody"} and lost ${one.lost || "nobody"}.`,
  ];
}

function best({ review: { players }, nameOf: nameOfUnit }) {
  const most = least(players, ({ kills }) => -kills)?.kills;
  const names = players.filter(({ kills }) => kills === most).map(({ id }) => nameOfUnit(id));
  return (
    most > 1 &&
    names.length <= 3 &&
    `${list(names)} had the most kills, with ${most}${names.length > 1 ? " each" : ""}.`
  );
}
