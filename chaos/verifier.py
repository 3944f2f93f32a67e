"""The delivery promise, checked from outside: on the topics, an export of the styles, and what `replay` prints."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from operator import attrgetter, itemgetter
from typing import Any

import orjson

from deploy.local.kafka_tools import Record
from deploy.local.traffic import ERASURE, MATCH_END

Event = dict[str, Any]

LEAVER = "leaver-"
"""Begins the ids of erased players and of their matches, which `replay` cannot give since it has no erasures."""


class Broken(AssertionError):
    """A promise was not kept."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


def is_about_squads(event: Event) -> bool:
    """Return whether an event is a formation, a tactic, a fight or an alert on one, in a match with no erasure."""
    subject = event.get("subject", event)
    return ("squad_id" in subject or "sides" in subject) and not subject.get("match_id", "").startswith(LEAVER)


def check_repeats(outputs: Iterable[Event]) -> None:
    """Require that an event which is sent again is the same event."""
    first: dict[str, Event] = {}
    for event in outputs:
        require(first.setdefault(event["id"], event) == event, f"one id has two events: {first[event['id']]}, {event}")


def check_announced(inputs: Iterable[Record], outputs: Iterable[Event]) -> int:
    """Require that each result has its style event, and return how many there were."""
    owed = {(e["match_id"], e["player_id"]) for record in inputs for e in _objects(record.value) if _is_counted(e)}
    styled = {(event["match_id"], event["player_id"]) for event in outputs if event["type"] == "style"}
    require(owed <= styled, f"{len(owed - styled)} of {len(owed)} results have no style event")
    require(styled <= owed, f"{len(styled - owed)} style events have no result")
    return len(owed)


def check_counts(inputs: Iterable[Record], counts: Mapping[str, int]) -> None:
    """Require that each result since a player's last erasure counts once among their matches."""
    played: dict[str, set[str]] = defaultdict(set)
    for record in sorted(inputs, key=attrgetter("arrived")):
        for event in _objects(record.value):
            if record.kind == ERASURE:
                played.pop(event["player_id"], None)
            elif _is_counted(event):
                played[event["player_id"]].add(event["match_id"])

    stored, due = Counter(counts), Counter({id_: len(matches) for id_, matches in played.items()})
    wrong = [f"{id_} has {stored[id_]}, not {due[id_]}" for id_ in sorted(stored | due) if stored[id_] != due[id_]]
    require(not wrong, f"{len(wrong)} players have the wrong number of matches: {'; '.join(wrong[:3])}")


def check_squads(outputs: Iterable[Event], undisturbed: Iterable[Event]) -> None:
    """Require just the formations, tactics, fights and squad alerts that one undisturbed pass over the ticks gives."""
    got, due = ({e["id"]: e for e in events if is_about_squads(e)} for events in (outputs, undisturbed))
    missing = [event for id_, event in due.items() if id_ not in got]
    require(not missing, f"{len(missing)} of {len(due)} squad events are missing, such as {missing[:1]}")
    false = [(event, due.get(id_)) for id_, event in got.items() if event != due.get(id_)]
    require(not false, f"{len(false)} squad events are false, such as {false[:1]}")


def check_continuity(outputs: Iterable[Event]) -> int:
    """Require that each label follows on from its squad's last, and that an alert which clears is one that fired.

    `outputs` are in the order of their topics. Return the number of labels.
    """
    events = {event["id"]: event for event in outputs if is_about_squads(event)}.values()
    changes = sorted((event for event in events if event["type"] == "formation"), key=itemgetter("ts"))
    held: dict[tuple[str, ...], str] = {}
    for event in changes:
        squad = event["match_id"], event["team"], event["squad_id"]
        require(event["previous"] == held.get(squad), f"a squad that held {held.get(squad)} was sent {event}")
        held[squad] = event["label"]

    states: dict[str, str] = {}
    for alert in (event for event in events if "squad_id" in event.get("subject", ())):
        about = f"{alert['rule']} for {sorted(alert['subject'].values())}"
        require(states.get(about, "cleared") != alert["state"], f"{about} was {alert['state']} twice running")
        states[about] = alert["state"]
    return len(changes)


def as_recording(ticks: Iterable[Record]) -> Iterator[bytes]:
    """Yield the ticks, combat and ends of matches on the ticks topic, as the lines of a file."""
    for record in sorted((record for record in ticks if not record.forwarded), key=attrgetter("arrived")):
        for event in (event for event in _objects(record.value) if "match_id" in event):
            if record.kind == MATCH_END:
                event["type"] = "end"
            if "units" in event or event.get("type") in ("combat", "end"):
                yield orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)


def open_matches(ticks: Iterable[Record]) -> set[str]:
    """Return the matches whose last event on the ticks topic is not their end."""
    last = {event["match_id"]: event.get("type") for event in map(orjson.loads, as_recording(ticks))}
    return {match_id for match_id, type_ in last.items() if type_ != "end"}


def _is_counted(event: Event) -> bool:
    """Return whether an event is a result that is long and high enough to count, at the default settings."""
    return bool(event.get("score", 0) > 100 and event.get("duration_s", 301) > 300)


def _objects(value: bytes) -> Iterator[Event]:
    with suppress(ValueError):
        parsed = orjson.loads(value)
        yield from (item for item in (parsed if isinstance(parsed, list) else [parsed]) if isinstance(item, dict))
