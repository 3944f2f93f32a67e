-- The parts of a season, each a view named season_PART. It follows scores.sql.
-- The variables `team`, `squad` and `player` say whose it is. One that is null allows any.

CREATE MACRO allows(wanted, value) AS wanted IS NULL OR lower(wanted) = lower(value);
CREATE MACRO is_subject(row, ids) AS
allows(getvariable('team'), row.team) AND allows(getvariable('squad'), row.squad_id)
AND (getvariable('player') IS NULL OR getvariable('player') IN ids);

-- Recordings are imported in any order, so a match is dated by its own clock if that tells Unix time.
CREATE TABLE dates AS
SELECT match_id, coalesce(max(ts) FILTER (ts > 1e8), max(archived)) AS played
FROM (SELECT match_id, end_ts AS ts, epoch(ended_at) AS archived FROM matches UNION ALL SELECT match_id, ts, ts FROM results)
GROUP BY match_id;

-- Both sides may have a squad of the name, and then the match is listed for each. A player is listed once.
CREATE TABLE appearances AS
SELECT DISTINCT match_id, team
FROM (FROM roster UNION ALL BY NAME FROM memberships WHERE getvariable('player') IS NULL) r
WHERE is_subject(r, [unit_id]);

CREATE VIEW season_matches AS
SELECT match_id, team, map, coalesce(own_result, if(is_a_team, lower(team) = lower(winner), NULL)) AS won, unnest(score)
FROM (
    SELECT a.match_id, a.team, scores(credit) AS score
    FROM appearances a
    LEFT JOIN (FROM credits c WHERE is_subject(c, [unit_id])) c
    ON c.match_id = a.match_id AND (c.team IS NOT DISTINCT FROM a.team OR getvariable('player') IS NOT NULL)
    GROUP BY a.match_id, a.team
)
JOIN (SELECT *, (match_id, lower(winner)) IN (SELECT match_id, lower(team) FROM roster) AS is_a_team FROM winners) USING (match_id)
JOIN dates USING (match_id)
LEFT JOIN (
    SELECT match_id, bool_or(won) AS own_result FROM results WHERE player_id = getvariable('player') GROUP BY match_id
) USING (match_id)
ORDER BY played, match_id, team;

CREATE VIEW season_fights AS
SELECT
    match_id, team, won, struck_first, range_m, formation, nullif(concat_ws(' ', tactic, phase), '') AS tactic,
    len(members) AS size, len(enemy.members) AS enemy_size, concat_ws(' ', nullif(enemy.team, enemy.squad_id), enemy.squad_id) AS enemy
FROM (FROM fight_sides s WHERE is_subject(s, members))
JOIN openings USING (match_id, fight_id, side);
