-- Makes `sums`, `outcomes` and `found`. It follows scores.sql.

-- A squad in one round gets a number. It has won if its team won the round, or else the match.
CREATE TABLE squads AS
SELECT row_number() OVER () AS squad, s.*, s.team = coalesce(r.winner, w.winner) AS won
FROM (SELECT match_id, round, team, squad_id, min(start_ts) AS born, max(end_ts) AS gone FROM formations GROUP BY ALL) s
LEFT JOIN winners w ON w.match_id = s.match_id
LEFT JOIN rounds r ON r.match_id = s.match_id AND r.round = s.round;

CREATE TABLE spells AS
SELECT squad, kind, label, start_ts, end_ts
FROM (
    SELECT 'formation' AS kind, * EXCLUDE (members, slot_times) FROM formations WHERE label <> 'none'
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

CREATE TABLE net_kills AS
SELECT squad, ts, CASE credit WHEN 'death' THEN -1 WHEN 'kill' THEN 1 ELSE 0 END AS net
FROM credits c JOIN squads q ON of_squad(c, q)
WHERE ts BETWEEN born AND gone + 10;

INSERT INTO sums
SELECT kind || ' after', label, match_id, sum(after), sum(usual * least(60, gone + 10 - start_ts)), count(*)
FROM (
    SELECT squad, kind, label, start_ts, coalesce(sum(net) FILTER (ts > start_ts AND ts <= start_ts + 60), 0) AS after
    FROM spells LEFT JOIN net_kills USING (squad)
    GROUP BY ALL
)
JOIN (
    SELECT squad, match_id, gone, coalesce(sum(net), 0) / (gone + 10 - born) AS usual
    FROM squads LEFT JOIN net_kills USING (squad)
    GROUP BY squad, match_id, born, gone
) USING (squad)
WHERE match_id IN (SELECT match_id FROM combat)
GROUP BY ALL;

-- 3. Fights: how often those who won a fight, and those who lost it, went in with each formation, tactic or edge.
--    Fewer than three have no formation, so for formations such fights would only show that numbers tell.

CREATE TABLE edges AS
SELECT match_id, fight_id, won, unnest(['fight formation', 'fight tactic', 'fight edge']) AS topic, unnest([
    nullif(formation, 'none'),
    nullif(concat_ws(' ', tactic, phase), ''),
    CASE WHEN len(members) > len(enemy.members) THEN 'More people' END
]) AS name, least(len(members), len(enemy.members)) AS smaller
FROM fight_sides JOIN openings USING (match_id, fight_id, side)
WHERE won IS NOT NULL;

DELETE FROM edges WHERE topic = 'fight formation' AND smaller < 3;

INSERT INTO sums
SELECT topic, n.name, match_id, count(*) FILTER (won AND e.name = n.name), count(*) FILTER (NOT won AND e.name = n.name), count(*) / 2
FROM edges e JOIN (SELECT DISTINCT topic, name FROM edges WHERE name IS NOT NULL) n USING (topic)
GROUP BY topic, n.name, match_id;

-- 4. Mixes: the share of winners and of losers who were of each style or archetype, and how often each side had two
--    of the six commonest together.
--
--    Who is not known yet is no accident: newcomers may lose more, and one role may be recognised sooner than another.
--    So a player's early matches take what they were first found to be, and a match with anyone left over is not used.

CREATE TABLE typed AS
SELECT
    match_id, coalesce(won, lower(team) = lower(winner)) AS won, team, ts, kind, name,
    first_value(id IGNORE NULLS) OVER (PARTITION BY player_id, kind ORDER BY ts ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS id
FROM (
    SELECT match_id, player_id, team, won, ts, 'style' AS kind, style_id AS id, style_name AS name FROM results
    UNION ALL
    SELECT match_id, player_id, team, won, ts, 'archetype', archetype_id, archetype_name FROM results
)
LEFT JOIN winners USING (match_id);

CREATE TABLE groups AS
SELECT kind, id, arg_max(name, ts) AS name, row_number() OVER (PARTITION BY kind ORDER BY count(*) DESC, id) AS place
FROM typed
WHERE id IS NOT NULL
GROUP BY kind, id
QUALIFY place <= 12;

CREATE TABLE teams AS
SELECT match_id, kind, bool_or(won) AS won, list(id) AS ids
FROM (FROM typed WHERE won IS NOT NULL QUALIFY bool_and(id IS NOT NULL) OVER (PARTITION BY match_id, kind))
GROUP BY match_id, kind, coalesce(team, won::TEXT);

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

CREATE TABLE outcomes AS
SELECT
    match_id,
    winner IS NOT NULL OR match_id IN (
        SELECT match_id FROM rounds WHERE winner IS NOT NULL UNION SELECT match_id FROM results WHERE won IS NOT NULL
    ) AS decided
FROM winners;

-- What the archive has, so that the page can say what an empty table lacks.
CREATE TABLE found AS
SELECT 'ticks' AS what FROM squads
UNION SELECT 'sides' FROM sides
UNION SELECT kind || 's' FROM spells
UNION SELECT 'kills' FROM credits
UNION SELECT 'fights' FROM edges
UNION SELECT 'outcomes' FROM typed WHERE won IS NOT NULL
UNION SELECT kind || 's' FROM groups;
