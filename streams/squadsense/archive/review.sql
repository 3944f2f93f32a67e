-- The parts of one match's review, each a view named review_PART. It follows scores.sql, and has `positions` too.

CREATE TABLE placed AS
SELECT c.kill, role, arg_max({x: round(x, 1), z: round(z, 1)}, p.ts) AS place
FROM credits c
JOIN positions p ON p.unit_id = c.unit_id AND p.round IS NOT DISTINCT FROM c.round AND p.ts BETWEEN c.ts - 60 AND c.ts
GROUP BY ALL;

CREATE TABLE described AS
SELECT
    kill, round, ts, weapon, attacker, victim, coalesce(team_kill, false) AS team_kill,
    round(sqrt((attacker.at.x - victim.at.x) ** 2 + (attacker.at.z - victim.at.z) ** 2), 1) AS range_m
FROM (SELECT kill, round, ts, weapon FROM kills)
LEFT JOIN (
    SELECT
        kill, any_value(party) FILTER (role = 'attacker') AS attacker, any_value(party) FILTER (role = 'victim') AS victim,
        bool_or(credit = 'team kill') AS team_kill
    FROM (
        SELECT kill, role, credit, {id: unit_id, team: team, squad_id: squad_id, "at": place} AS party
        FROM credits LEFT JOIN placed USING (kill, role)
    )
    GROUP BY kill
) USING (kill);

CREATE VIEW review_kills AS
SELECT d.* EXCLUDE (kill) FROM described d LEFT JOIN rounds r USING (round) ORDER BY r.start_ts, round, ts, kill;

CREATE VIEW review_teams AS
SELECT team, players, unnest(score)
FROM (
    SELECT team, any_value(players) AS players, scores(credit) AS score
    FROM (SELECT team, count(DISTINCT unit_id) AS players FROM (FROM roster UNION ALL BY NAME FROM stints) GROUP BY team)
    LEFT JOIN credits USING (team)
    WHERE team IS NOT NULL
    GROUP BY team
)
ORDER BY team;

CREATE VIEW review_squads AS
SELECT team, squad_id, players, unnest(score)
FROM (
    SELECT q.team, q.squad_id, any_value(players) AS players, scores(credit) AS score
    FROM (SELECT team, squad_id, count(DISTINCT unit_id) AS players FROM memberships WHERE squad_id IS NOT NULL GROUP BY ALL) q
    LEFT JOIN credits c ON c.squad_id = q.squad_id AND c.team IS NOT DISTINCT FROM q.team
    GROUP BY q.team, q.squad_id
)
ORDER BY team, squad_id;

CREATE TABLE in_slot AS
SELECT unit_id, sum(in_slot_ms) / nullif(sum(ordered_ms), 0) AS in_slot
FROM (SELECT unnest(slot_times, recursive := true) FROM formations)
GROUP BY unit_id;

CREATE VIEW review_players AS
SELECT unit_id AS id, team, squad_id, unnest(score), round(in_slot, 3) AS in_slot, longest_m, weapon
FROM (
    SELECT
        unit_id, r.team, r.squad_id, scores(credit) AS score, max(range_m) FILTER (credit = 'kill') AS longest_m,
        mode(weapon ORDER BY weapon) FILTER (credit = 'kill') AS weapon
    FROM roster r LEFT JOIN credits USING (unit_id) LEFT JOIN described USING (kill)
    GROUP BY unit_id, r.team, r.squad_id
)
LEFT JOIN in_slot USING (unit_id)
ORDER BY score.kills DESC, score.deaths, id;

CREATE VIEW review_fights AS
SELECT 'fight' AS type, * EXCLUDE (came_true, kill_ts, received_at) FROM fights WHERE phase = 'ended' ORDER BY rowid;

CREATE VIEW review_openings AS SELECT * EXCLUDE (match_id) FROM openings ORDER BY ALL;

-- Each round is cut into steps, 240 at most in the whole match, and each long enough to hold two ticks of a unit.
CREATE TABLE steps AS
SELECT round, start_ts, (end_ts - start_ts) / steps AS step_s, steps
FROM (
    SELECT *, greatest(1, floor((end_ts - start_ts) / greatest(
        sum(end_ts - start_ts) OVER () / 240, (SELECT 2 * median((end_ts - start_ts) / (ticks - 1)) FROM stints WHERE ticks > 1)
    )))::INT AS steps
    FROM rounds
    WHERE end_ts > start_ts
);

CREATE VIEW review_strength AS
SELECT t.round, t.team, list(round(start_ts + n * step_s, 2) ORDER BY n) AS ts, list(coalesce(units, 0) ORDER BY n) AS in_play
FROM (SELECT DISTINCT round, team FROM stints) t
JOIN (SELECT *, unnest(range(steps)) AS n FROM steps) s ON s.round IS NOT DISTINCT FROM t.round
LEFT JOIN (
    SELECT p.round, team, least(floor((ts - start_ts) / step_s), steps - 1) AS step, count(DISTINCT unit_id) AS units
    FROM positions p JOIN steps s ON s.round IS NOT DISTINCT FROM p.round
    GROUP BY ALL
) c ON c.round IS NOT DISTINCT FROM t.round AND c.team IS NOT DISTINCT FROM t.team AND step = n
GROUP BY ALL
ORDER BY ALL;
