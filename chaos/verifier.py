"""Checks the delivery promise from outside: it reads the topics and the stored state, and nothing of the run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson
from squadsense.steps.formations import FormationStep, load_ensemble

from deploy.local.deployment import Deployment
from squadsense.broker.topics import ERASURE, MATCH_END
from squadsense.events import Reader
from squadsense.store.styles import load_styles
from squadsense_models.formations import Tick

Event = dict[str, Any]


class Broken(AssertionError):
    """A promise was not kept."""


@dataclass(frozen=True)
class Verified:
    results: int
    formations: int
    repeats: int

    def __str__(self) -> str:
        return f"{self.results:,} results, {self.formations:,} label changes, {self.repeats:,} identical repeats"


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


def verify(deployment: Deployment, *, ticks: bool = True) -> Verified:
    """Raise `Broken` unless the promise held. Without `ticks`, labels are not compared: some were meant to be shed."""
    topics = deployment.topics
    sent = deployment.read(topics.labels) + deployment.read(topics.alerts)
    events: dict[str, Event] = {}
    for event in sent:
        require(events.setdefault(event["id"], event) == event, f"two different events have the id {event['id']}")

    results = _check_results(deployment, events)
    formations = _check_squads(deployment, events) if ticks else 0
    return Verified(results, formations, len(sent) - len(events))


def _check_results(deployment: Deployment, events: Mapping[str, Event]) -> int:
    owed: set[tuple[str, str]] = set()
    played: dict[str, set[str]] = defaultdict(set)
    for record in deployment.records(deployment.topics.matches):
        for event in _objects(record.value):
            if record.kind == ERASURE:
                played.pop(event["player_id"], None)
            elif event.get("score", 0) > 100 and event.get("duration_s", 301) > 300:
                owed.add((event["match_id"], event["player_id"]))
                played[event["player_id"]].add(event["match_id"])

    styled = {(event["match_id"], event["player_id"]) for event in events.values() if event["type"] == "style"}
    require(owed <= styled, f"{len(owed - styled)} of {len(owed)} results have no style event")
    require(styled <= owed, f"{len(styled - owed)} style events have no result")

    stored = Counter({id_: player.matches for id_, player in load_styles(deployment.settings).players.items()})
    expected = Counter({id_: len(matches) for id_, matches in played.items()})
    wrong = [id_ for id_ in stored | expected if stored[id_] != expected[id_]]
    require(not wrong, f"{len(wrong)} players have the wrong number of matches, such as {wrong[:3]}")
    return len(owed)


def _check_squads(deployment: Deployment, events: Mapping[str, Event]) -> int:
    """The labels and alerts must be just those that one undisturbed pass over the topic gives."""
    step, reader = FormationStep(deployment.settings, load_ensemble(deployment.settings)), Reader()
    expected: list[object] = []
    for record in deployment.records(deployment.topics.ticks):
        if record.kind == MATCH_END:
            ended = [squad for squad in step.squads if squad.match_id == orjson.loads(record.value)["match_id"]]
            expected += (alert for squad in ended for alert in step.forget(squad))
        else:
            ticks = [item for item in reader.read(record.value) if isinstance(item, Tick)]
            expected += (event for outputs in step.run(ticks) for event in outputs)

    due = {event["id"]: event for event in orjson.loads(orjson.dumps(expected))}
    got = {id_: event for id_, event in events.items() if "squad_id" in event.get("subject", event)}
    require(due.keys() <= got.keys(), f"{len(due.keys() - got.keys())} of {len(due)} squad events are missing")
    require(got == due, f"{sum(event != due.get(id_) for id_, event in got.items())} squad events are false")
    return sum(event["type"] == "formation" for event in due.values())


def _objects(value: bytes) -> Iterator[Event]:
    with suppress(ValueError):
        parsed = orjson.loads(value)
        yield from (item for item in (parsed if isinstance(parsed, list) else [parsed]) if isinstance(item, dict))
