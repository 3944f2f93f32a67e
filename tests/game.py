"""Events as a game would send them, and the command as a user would run it."""

import os
import subprocess
import sys

import orjson

from squadsense.events import Reader, encode
from squadsense_models.formations import simulate_match
from squadsense_models.styles import simulate_results

SHAPES = {
    "wedge": [(0, 0), (-4, -4), (4, -4), (-8, -8), (8, -8)],
    "line": [(-10, 0), (-5, 0), (0, 0), (5, 0), (10, 0)],
    "column": [(0, 0), (0, -5), (0, -10), (0, -15), (0, -20)],
    "cluster": [(0, 0), (1.1, 0.3), (-0.9, 0.6), (0.4, -1), (-0.6, -0.9), (0.2, 1.2)],
    "none": [(0, 0), (3, 0)],
}


def march(shape, start=0, stop=3, match_id="m1", squad_id="alpha"):
    """Return the ticks of a squad that walks north in a shape, at 10 Hz."""
    return [
        {
            "match_id": match_id,
            "team": "blue",
            "squad_id": squad_id,
            "ts": step / 10,
            "units": [{"id": f"u{n}", "x": x, "z": z + 0.3 * step} for n, (x, z) in enumerate(SHAPES[shape])],
        }
        for step in range(round(start * 10), round(stop * 10))
    ]


def ambush(match_id="m1", hz=2, seconds=55):
    """Five blues lie by a road, up which five reds walk. The blues open fire at 40 s, and kill one at 42 s."""
    events = []
    for step in range(round(seconds * hz)):
        ts = step / hz
        about = {"match_id": match_id, "ts": ts}
        lying = [{"id": f"b{n}", "x": 30 + n % 2, "z": 120 + 6 * n, "yaw": 240} for n in range(5)]
        walking = [{"id": f"r{n}", "x": n % 2, "z": 2.5 * min(ts, 41) - 5 * n, "yaw": 0} for n in range(ts > 42, 5)]
        events.append(about | {"team": "blue", "squad_id": "alpha", "units": lying})
        events.append(about | {"team": "red", "squad_id": "bravo", "units": walking})
        if ts >= 40:
            kind, victim = ("kill", "r0") if ts == 42 else ("hit", f"r{1 + step % 4}")
            events.append(about | {"type": "combat", "kind": kind, "attacker": f"b{step % 5}", "victim": victim})
    return events


def skirmish(match_id="m1", kills=6, **fields):
    """A minute in which everyone walks north, and the first so many of six people die.

    Blue's alpha is ordered into line, but b0 is far from it between 5 s and 25 s. Its b4, called Ada, kills two of
    red's column, moves to charlie at 40 s, and kills a third. Red's r3 kills a friend and then himself, and c0 falls.
    """
    deaths = [
        (20, "b4", "r0"),
        (22, "b4", "r1"),
        (45, "b4", "r2"),
        (47, "r3", "r4"),
        (50, "r3", "r3"),
        (52, None, "c0"),
    ]
    events = []
    for ts in range(61):
        about, dead = {"match_id": match_id, "ts": ts, **fields}, {id_ for at, _, id_ in deaths[:kills] if at < ts}
        line = [{"id": f"b{n}", "x": 4 * n - 16, "z": -40 * (n == 0 and 5 <= ts < 25)} for n in range(6)]
        line[4] |= {"name": "Ada <b>"} if ts == 0 else {}
        huddle = [{"id": f"c{n}", "x": 30 + n, "z": n % 2} for n in range(3)] + ([line.pop(4)] if ts >= 40 else [])
        column = [{"id": f"r{n}", "x": 0, "z": 100 + 4 * n} for n in range(6)]
        for team, squad_id, units in (("blue", "alpha", line), ("blue", "charlie", huddle), ("red", "bravo", column)):
            walking = [unit | {"z": unit["z"] + 2 * ts} for unit in units if unit["id"] not in dead]
            tick = {"team": team, "squad_id": squad_id, "units": walking}
            events.append(about | tick | ({"order": "line"} if squad_id == "alpha" else {}))
        kill = about | {"type": "combat", "kind": "kill", "weapon": "rifle"}
        events += [kill | {"attacker": by, "victim": victim} for at, by, victim in deaths[:kills] if at == ts]
    return events


def end(match_id="m1", **fields):
    return {"type": "end", "match_id": match_id, **fields}


def result(match_id="m1", player_id="p1", **fields):
    usual = {"ts": 1000, "score": 3000, "roles": ["assault"], "mode": "rush", "map": "metro"}
    return {"match_id": match_id, "player_id": player_id, **usual, **fields}


def season(results=1500, players=40):
    """Return simulated results, of players in three styles."""
    return simulate_results(players=players, results=results, styles=3).results


def battles(matches=3, seconds=30):
    """Return the ticks of simulated matches, one after another, each with two squads."""
    return [
        tick
        for n in range(matches)
        for tick in simulate_match(f"battle-{n}", squads=2, units=None, seconds=seconds, hz=10, seed=n)
    ]


def as_lines(events):
    return b"".join((orjson.dumps(e) if isinstance(e, dict) else encode(e)) + b"\n" for e in events)


def from_lines(text):
    return [orjson.loads(line) for line in text.splitlines()]


def of_type(kind, events):
    return [event for event in events if event["type"] == kind]


def squadsense(*arguments, input=b"", env=None):
    command = [sys.executable, "-m", "squadsense", *map(str, arguments)]
    return subprocess.run(command, input=input, capture_output=True, env={**os.environ, **(env or {})}, timeout=200)


def replay(events, *flags):
    """Run `squadsense replay` on the events, and return those that it prints."""
    done = squadsense("replay", "-", *flags, input=as_lines(events))
    assert done.returncode == 0, done.stderr.decode()
    return from_lines(done.stdout)


def events_in_file(path):
    """Each event of a file, whatever its type, with its line."""
    return (each for run in Reader().runs_in([path]) for each in zip(run.lines, run.events, strict=True))
