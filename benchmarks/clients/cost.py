"""What reporting 64 players costs each host, beside the same game with nobody in it.

It is the whole process's CPU time, so it counts the client's threads and the network too.
"""

import resource
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.publishing import publish
from deploy.local import hosts
from deploy.local.services import Squadsense, free_port, serving

SECONDS, REPORTS_A_SECOND, FRAMES_A_SECOND = 20, 10, 60


def play(host: hosts.Host, url: str, players: int) -> tuple[float, list[str]]:
    """Return a game's CPU milliseconds a second, and the lines that it printed."""
    settings = {"PLAYERS": str(players), "SECONDS": str(SECONDS)}
    game = Path(__file__).with_name("crowd")
    with TemporaryDirectory() as folder, hosts.playing(host, game, Path(folder), url, "", **settings) as finish:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])  # a child counts once it has ended
        lines = finish()
        return 1000 * (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / SECONDS, lines


def main() -> None:
    found = {}
    with (
        TemporaryDirectory() as folder,
        serving(Squadsense(Path(folder), "serve", free_port(), ["serve"], {})) as server,
    ):
        for host in hosts.PROGRAMS:
            (full, lines), (empty, _) = (play(host, server.url, players) for players in (64, 0))
            found[host.__name__] = {
                "ms_a_report": (full - empty) / REPORTS_A_SECOND,
                "ms_a_frame": (full - empty) / FRAMES_A_SECOND,
                "ms_a_frame with nobody, start-up included": empty / FRAMES_A_SECOND,
                **{name: float(ms) for name, ms in (line.split() for line in lines if line.startswith("ms_"))},
            }
    publish("clients", found)


if __name__ == "__main__":
    main()
