"""A tiny game with an AI director. The players march to a road and lie in wait for a patrol of bots.

Start `squadsense serve --tactics on`, then run `python examples/game_loop.py`.
"""

import argparse
import time
import uuid
from dataclasses import dataclass
from typing import Any

from squadsense.client import Client

HZ, SECONDS = 10, 50
HALT_S = 16
"""When the players reach the road, and stop."""

# Places are complex numbers: metres to the east, and to the north.
COLUMN = [0j, -5j, -10j, -15j, -20j]
LINE = [0j, -5 + 0j, 5 + 0j, -10 + 0j, 10 + 0j]


@dataclass
class Squad:
    team: str
    squad_id: str
    leader: complex
    velocity: complex
    offsets: list[complex]

    def tick(self, match_id: str, ts: float) -> dict[str, Any]:
        places = (self.leader + offset for offset in self.offsets)
        units = [{"id": f"{self.team}-{n}", "x": place.real, "z": place.imag} for n, place in enumerate(places)]
        return {"match_id": match_id, "team": self.team, "squad_id": self.squad_id, "ts": ts, "units": units}


def direct(event: dict[str, Any], patrol: Squad) -> None:
    """React to an event. The director learns of the ambush before the first shot, and turns the patrol back."""
    if event["type"] == "formation" and event["team"] == "players":
        print(f"{event['ts']:4.1f} s: the players' formation is {event['label']}")
    elif event["type"] == "tactic" and event["phase"] == "set" and event["against"]["squad_id"] == patrol.squad_id:
        print(f"{event['ts']:4.1f} s: an ambush waits {event['evidence']['range_m']} m ahead, so the patrol turns back")
        patrol.velocity = -abs(patrol.velocity)


def play(client: Client, speed: float) -> None:
    match_id = f"example-{uuid.uuid4().hex[:8]}"
    players = Squad("players", "alpha", -75j, 3j, COLUMN)
    patrol = Squad("bots", "patrol", -160 + 0j, 2.5, [offset * -1j for offset in COLUMN])
    for step in range(SECONDS * HZ):
        ts = step / HZ
        if ts >= HALT_S / 2:
            players.offsets = [now + (goal - now) / HZ for now, goal in zip(players.offsets, LINE, strict=True)]
        if ts >= HALT_S:
            players.velocity = 0
        for squad in (players, patrol):
            squad.leader += squad.velocity / HZ
            client.send(squad.tick(match_id, ts))
        for event in client.poll(match_id):
            direct(event, patrol)
        time.sleep(1 / HZ / speed)
    client.end(match_id)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", default="http://127.0.0.1:8080")
    parser.add_argument("--key", help="an API key with the ingest and read scopes")
    parser.add_argument("--speed", type=float, default=1, help="how many times faster than life to play")
    arguments = parser.parse_args()
    with Client(arguments.url, key=arguments.key) as gateway:
        play(gateway, arguments.speed)
