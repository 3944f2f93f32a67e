-- Makes `sums` and `numbered` of the archive's tables. `combat` has only the kills.

-- A match that names no winner has the team of its results that say `won`.
CREATE TABLE winners AS
SELECT match_id, coalesce(named, by_results) AS winner
FROM (SELECT match_id, any_value(winner) AS named FROM matches GROUP BY ALL)
FULL JOIN (SELECT match_id, mode(team) FILTER (won) AS by_results FROM results GROUP BY ALL) USING (match_id);

CREATE TABLE round_winners AS
SELECT match_id, r.round, any_value(r.winner) AS winner
FROM (SELECT match_id, unnest(rounds) AS r FROM matches)
WHERE r.winner IS NOT NULL
GROUP BY ALL;

-- A squad in one round gets a number. It has won if its team won the round, or else the match.
CREATE TABLE squads AS
SELECT row_number() OVER () AS squad, s.*, s.team = coalesce(r.winner, w.winner) AS won
FROM (SELECT match_id, round, team, squad_id, min(start_ts) AS born, max(end_ts) AS gone FROM formations GROUP BY ALL) s
LEFT JOIN winners w ON w.match_id = s.match_id
LEFT JOIN round_winners r ON r.match_id = s.match_id AND r.round = s.round;

CREATE MACRO of_squad(a, b) AS
a.match_id = b.match_id AND a.squad_id = b.squad_id
AND a.round IS NOT DISTINCT FROM b.round AND a.team IS NOT DISTINCT FROM b.team;

CREATE TABLE spells AS
SELECT squad, kind, label, start_ts, end_ts
FROM (
    SELECT 'formation' AS kind, * EXCLUDE (members) FROM formations WHERE label <> 'none'
    UNION ALL BY NAME
    SELECT 'tactic' AS kind, * EXCLUDE (phase) REPLACE (concat_ws(' ', label, phase) AS label) FROM tactics
) s
JOIN squads q ON of_squad(s, q);

-- 1. Use: the share of their squads' time that winners and losers spent in each label.

CREATE TABLE sides AS
SELECT match_id, sum(gone - born) FILTER (won) AS winners_s, sum(gone - born) FILTER (NOT won) AS losers_s
FROM squads
GROUP BY ALL
HAVING winners_s > 0 AND losers_s > 0;

CREATE TABLE sums AS
SELECT
    kind || ' use' AS topic, label AS name, match_id,
    coalesce(by_winners, 0) / winners_s AS one, coalesce(by_losers, 0) / losers_s AS other, 1.0::DOUBLE AS weight
FROM sides
CROSS JOIN (SELECT DISTINCT kind, label FROM spells)
LEFT JOIN (
    SELECT match_id, kind, label,
        sum(end_ts - start_ts) FILTER (won) AS by_winners, sum(end_ts - start_ts) FILTER (NOT won) AS by_losers
    FROM spells JOIN squads USING (squad)
    GROUP BY ALL
) USING (match_id, kind, label);

-- 2. The minute after: a squad's kills less its deaths in the minute after a spell begins, and in its usual minute.
--    The kill that opens an ambush comes before the spell does, so it is not counted.

CREATE TABLE kills AS
SELECT squad, ts, CASE WHEN victim = unit THEN -1 ELSE 1 END AS net
FROM (SELECT *, unnest(list_distinct([attacker, victim])) AS unit FROM combat) c
JOIN (
    SELECT DISTINCT squad, q.match_id, q.round, born, gone, unnest(members) AS unit
    FROM formations f JOIN squads q ON of_squad(f, q)
) m USING (match_id, unit)
WHERE ts BETWEEN born AND gone + 10 AND coalesce(c.round = m.round, true);

INSERT INTO sums
SELECT kind || ' after', label, match_id, sum(after), sum(usual * least(60, gone + 10 - start_ts)), count(*)
FROM (
    SELECT squad, kind, label, start_ts, coalesce(sum(net) FILTER (ts > start_ts AND ts <= start_ts + 60), 0) AS after
    FROM spells LEFT JOIN kills USING (squad)
    GROUP BY ALL
)
JOIN (
    SELECT squad, match_id, gone, coalesce(sum(net), 0) / (gone + 10 - born) AS usual
    FROM squads LEFT JOIN kills USING (squad)
    GROUP BY squad, match_id, born, gone
) USING (squad)
WHERE match_id IN (SELECT match_id FROM combat)
GROUP BY ALL;

-- 3. Mixes: the share of winners and of losers who were of each style or archetype, and how often each side had two
--    of the six commonest together.

CREATE TABLE players AS
SELECT match_id, coalesce(won, team = winner) AS won, coalesce(team, won::TEXT) AS team, ts, kind, id, name
FROM (
    SELECT *, 'style' AS kind, style_id AS id, style_name AS name FROM results
    UNION ALL
    SELECT *, 'archetype', archetype_id, archetype_name FROM results
)
LEFT JOIN winners USING (match_id)
WHERE coalesce(won, team = winner) IS NOT NULL;

CREATE TABLE groups AS
SELECT kind, id, arg_max(name, ts) AS name, row_number() OVER (PARTITION BY kind ORDER BY count(*) DESC, id) AS place
FROM players
WHERE id IS NOT NULL
GROUP BY kind, id
QUALIFY place <= 12;

CREATE TABLE teams AS
SELECT match_id, kind, team, bool_or(won) AS won, list(id) AS ids
FROM players
WHERE id IS NOT NULL
GROUP BY ALL;

CREATE MACRO how_many(ids, id) AS len(list_filter(ids, lambda other: other = id));

INSERT INTO sums
SELECT topic, any_value(name), match_id, avg(value) FILTER (won) AS one, avg(value) FILTER (NOT won) AS other, 1
FROM (
    SELECT kind || ' share' AS topic, id AS key, name, match_id, won, how_many(ids, id) / len(ids) AS value
    FROM teams JOIN groups USING (kind)
    UNION ALL
    SELECT
        kind || ' mix', a.id || b.id, CASE WHEN a.id = b.id THEN 'Two or more of ' || a.name ELSE a.name || ' + ' || b.name END,
        match_id, won, (how_many(ids, a.id) > (a.id = b.id)::INT AND how_many(ids, b.id) > 0)::INT
    FROM teams JOIN groups a USING (kind) JOIN groups b USING (kind)
    WHERE a.place <= b.place AND b.place <= 6
)
GROUP BY topic, key, match_id
HAVING one IS NOT NULL AND other IS NOT NULL;

CREATE TABLE numbered AS
SELECT
    match_id, row_number() OVER (ORDER BY match_id) - 1 AS n,
    winner IS NOT NULL OR match_id IN (SELECT match_id FROM round_winners UNION SELECT match_id FROM players) AS decided
FROM winners;
