"""Players who are erased in the middle of a match, and the check that nothing of them is left."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import orjson
import pyarrow.parquet as pq
from pyarrow.types import is_primitive

from chaos.archive import check_archive
from chaos.trial import JOBS, Trial
from chaos.verifier import LEAVER, require
from deploy.local import traffic
from deploy.local.deployment import until
from deploy.local.traffic import RECORDING, Message

ERASED, STAYS = f"{LEAVER}erased-", f"{LEAVER}stays-"


def erased_and_restored(trial: Trial) -> str:
    """A player is erased, and Redis is then restored from a copy that still has them."""
    erasures, _ = Erasures(trial), trial.start(*JOBS, "archive")
    with erasures.of_a_live_player():
        trial.deployment.drain(*JOBS)
        require(erasures.traces(ERASED), "the player left no trace to erase")
        restore = trial.copy_redis()
    trial.deployment.drain(*JOBS)
    restore()
    trial.game.produce(20)
    return f"{trial.verify(relearned=True)}; {check_archive(trial)}; {erasures.check()}"


class Erasures:
    """It writes straight to Kafka what the gateway would, since the gateway may be down for a whole wave of faults."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._count = trial, 0

    @contextmanager
    def of_a_live_player(self) -> Iterator[None]:
        """Give a new player a place in a squad, a kill and a result. After the block, erase them and end the match."""
        self._count += 1
        topics, match_id, player_id = self._trial.topics, f"{LEAVER}match-{self._count}", f"{ERASED}{self._count}"
        squads = {"blue": [player_id, f"{STAYS}1", f"{STAYS}2"], "red": [f"{STAYS}{n}" for n in (3, 4, 5)]}
        events: list[dict[str, object]] = [
            {"ts": ts, "team": team, "squad_id": team, "units": _line(ids, ts + 30 * side)}
            for ts, (side, (team, ids)) in itertools.product(range(10), enumerate(squads.items()))
        ]
        events.insert(10, {"type": "combat", "kind": "kill", "ts": 4, "attacker": player_id, "victim": f"{STAYS}3"})
        result = {"match_id": match_id, "player_id": player_id, "ts": 10, "score": 500}
        played = orjson.dumps([event | {"match_id": match_id} for event in events])
        self._send(Message(topics.ticks, match_id.encode(), played, RECORDING), self._trial.game.message(result))
        yield
        self._send(*(Message(*marker[:4]) for marker in (topics.erasure(player_id), topics.unit_erasure(player_id))))
        self._send(traffic.end_of(self._trial.deployment.settings, match_id))

    def check(self) -> str:
        """Require that Redis and the archive lose every erased id, and keep the others. Call `check_archive` first."""
        try:
            until(lambda: not self.traces(ERASED), 150, "the erasures to finish")
        except TimeoutError:
            require(False, f"an erased player is still in {self.traces(ERASED)}")
        require(not self._count or "positions" in str(self.traces(STAYS)), "their squadmates were erased too")
        return f"{self._count} players erased"

    def traces(self, text: str) -> list[str]:
        """Return the keys of Redis and the files of the archive that hold some text."""
        redis, found = self._trial.redis, []
        redis.config_set("rdbcompression", "no")  # so that a dump shows text as it is
        for key in redis.scan_iter():
            if text.encode() in key + (redis.dump(key) or b""):
                found.append(key.decode())
        for path in self._trial.archive.rglob("*.parquet"):
            with path.open("rb") as file:
                columns = pq.ParquetFile(file).read(use_threads=False).columns
            texts = (each if each.type.num_fields else each.unique() for each in columns if not is_primitive(each.type))
            if any(text in str(each.to_pylist()) for each in texts):
                found.append(str(path.relative_to(self._trial.archive)))
        return found

    def _send(self, *messages: Message) -> None:
        traffic.Producer(self._trial.deployment.settings).play((0, message) for message in messages)


def _line(unit_ids: list[str], z: float) -> list[dict[str, object]]:
    return [{"id": id_, "x": 5 * n, "z": z} for n, id_ in enumerate(unit_ids)]
