-- Says who was in which squad when, and so whom each kill and each fight counts for. `combat` has only the kills.

-- A match that names no winner has the one team whose results say `won`.
CREATE TABLE winners AS
SELECT match_id, coalesce(named, by_results) AS winner, map
FROM (SELECT match_id, arg_max(winner, ended_at) AS named FROM matches GROUP BY ALL)
FULL JOIN (
    SELECT match_id, if(count(DISTINCT team) FILTER (won) = 1, min(team) FILTER (won), NULL) AS by_results, mode(map) AS map
    FROM results GROUP BY match_id
) USING (match_id);

CREATE TABLE rounds AS
SELECT match_id, r.round, min(r.start_ts) AS start_ts, max(r.end_ts) AS end_ts, any_value(r.winner) AS winner
FROM (SELECT match_id, unnest(rounds) AS r FROM matches)
GROUP BY ALL;

CREATE MACRO in_round(a, b) AS a.match_id = b.match_id AND a.round IS NOT DISTINCT FROM b.round;
CREATE MACRO of_squad(a, b) AS in_round(a, b) AND a.squad_id = b.squad_id AND a.team IS NOT DISTINCT FROM b.team;

-- One row for each side of each fight. `won` is null if neither did.
CREATE TABLE fight_sides AS
SELECT
    match_id, round, fight_id, start_ts, end_ts, range_m, side, unnest(sides[side + 1]), sides[2 - side] AS enemy,
    winner = side AS won, first_blood = side AS struck_first
FROM fights, (VALUES (0), (1)) AS both_sides(side)
WHERE phase = 'ended';

-- What a side was doing as its fight began. A tactic may have lapsed a little before the first blow.
CREATE TABLE openings AS
SELECT s.match_id, fight_id, side, f.label AS formation, t.label AS tactic, t.phase
FROM fight_sides s
ASOF LEFT JOIN formations f ON of_squad(s, f) AND s.start_ts >= f.start_ts
LEFT JOIN tactics t ON of_squad(s, t) AND s.start_ts BETWEEN t.start_ts AND t.end_ts + 10
QUALIFY row_number() OVER (PARTITION BY s.match_id, fight_id, side ORDER BY t.start_ts DESC) = 1;

-- Positions name no squad for those among whom groups were found. The spells and the fights do.
CREATE TABLE grouped AS
SELECT match_id, round, unit_id, team, squad_id, min(start_ts) AS start_ts, max(end_ts) AS end_ts
FROM (
    SELECT match_id, round, team, squad_id, start_ts, end_ts, unnest(members) AS unit_id FROM formations
    UNION ALL
    SELECT match_id, round, team, squad_id, start_ts, end_ts, unnest(members) FROM fight_sides
) g
ANTI JOIN stints s ON of_squad(g, s) AND g.unit_id = s.unit_id
GROUP BY ALL;

CREATE VIEW memberships AS FROM stints UNION ALL BY NAME FROM grouped;

-- Everyone in a match, with the squad in which they spent longest.
CREATE TABLE roster AS
SELECT match_id, unit_id, team, squad_id
FROM (
    SELECT match_id, unit_id, team, squad_id, sum(end_ts - start_ts) AS seconds FROM memberships GROUP BY ALL
    UNION ALL
    SELECT match_id, player_id, team, NULL, -1 FROM results
    UNION ALL
    SELECT match_id, unnest([attacker, victim]), NULL, NULL, -2 FROM combat
)
WHERE unit_id IS NOT NULL
QUALIFY row_number() OVER (PARTITION BY match_id, unit_id ORDER BY squad_id IS NULL, seconds DESC, team, squad_id) = 1;

-- A kill that names no round is in the round nearest to its time.
CREATE TABLE kills AS
SELECT c.rowid AS kill, c.* REPLACE (r.round AS round)
FROM combat c
LEFT JOIN rounds r ON r.match_id = c.match_id AND coalesce(r.round = c.round, true)
QUALIFY row_number() OVER (PARTITION BY c.rowid ORDER BY greatest(r.start_ts - ts, ts - r.end_ts, 0), r.start_ts) = 1;

-- The attacker and the victim of each kill, each with the squad that they were in at that moment.
CREATE TABLE parties AS
SELECT
    p.*, coalesce(s.team, g.team, r.team) AS team,
    CASE WHEN s.squad_id IS NULL AND (s.unit_id IS NULL OR ts <= g.end_ts + 30) THEN g.squad_id ELSE s.squad_id END AS squad_id
FROM (
    UNPIVOT (SELECT kill, match_id, round, ts, attacker, victim FROM kills)
    ON attacker, victim INTO NAME role VALUE unit_id
) p
ASOF LEFT JOIN stints s ON in_round(p, s) AND p.unit_id = s.unit_id AND p.ts >= s.start_ts
ASOF LEFT JOIN grouped g ON in_round(p, g) AND p.unit_id = g.unit_id AND p.ts >= g.start_ts
JOIN roster r ON r.match_id = p.match_id AND r.unit_id = p.unit_id;

-- What each party has to show for it. Whoever kills themself has only a death.
CREATE TABLE credits AS
SELECT p.*, CASE
    WHEN p.role = 'victim' THEN 'death'
    WHEN p.unit_id = v.unit_id THEN NULL
    WHEN coalesce(p.team = v.team, p.squad_id = v.squad_id) THEN 'team kill'
    ELSE 'kill'
END AS credit
FROM parties p
LEFT JOIN (FROM parties WHERE role = 'victim') v USING (kill);

CREATE MACRO scores(credit) AS {
    kills: count(*) FILTER (credit = 'kill'),
    deaths: count(*) FILTER (credit = 'death'),
    team_kills: count(*) FILTER (credit = 'team kill')
};
