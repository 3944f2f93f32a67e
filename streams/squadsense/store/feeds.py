"""The bounded streams that game servers and operators read: one for each match, one of alerts, one of rejections."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec

from squadsense.events.outgoing import AlertEvent, Outgoing, RejectedEvent, to_json
from squadsense.store.connection import Store
from squadsense.store.write import Write

MATCH_EVENTS = 2000
MATCH_TTL_S = 3600
ALERTS = 10_000
REJECTIONS = 100
FIELD = b"event"


def append(write: Write, event: Outgoing, encoded: bytes) -> None:
    keys = write.keys
    if isinstance(event, RejectedEvent):
        _append_rejection(write, event)
        return
    if isinstance(event, AlertEvent):
        write.add("XADD", keys.alerts, "MAXLEN", ALERTS, "*", FIELD, encoded)
    match_id = event.subject.get("match_id") if isinstance(event, AlertEvent) else event.match_id
    if match_id is not None:
        feed = keys.feed(match_id)
        write.add("XADD", feed, "MAXLEN", MATCH_EVENTS, "*", FIELD, encoded)
        write.add("EXPIRE", feed, MATCH_TTL_S)


def note_rejections(store: Store, events: Sequence[RejectedEvent]) -> None:
    """Add rejections that no worker's write will carry."""
    write = Write(store)
    for event in events[-REJECTIONS:]:
        _append_rejection(write, event)
    write.commit()


def _append_rejection(write: Write, event: RejectedEvent) -> None:
    # The original may be large, and may name a player. The rejected topic has it.
    brief = replace(event, original="", encoding="utf-8", truncated=True)
    write.add("XADD", write.keys.rejected, "MAXLEN", REJECTIONS, "*", FIELD, to_json(brief))


def erase_player(store: Store, write: Write, player_id: str, match_ids: Iterable[str]) -> None:
    """Take the events about a player out of these matches' feeds, and out of the alerts."""
    mention = b'"player_id":' + to_json(player_id)  # inside a string, the quotes would be escaped
    for key in (store.keys.alerts, *map(store.keys.feed, match_ids)):
        write.add_each("XDEL", key, [id_ for id_, entry in store.redis.xrange(key) if mention in entry[FIELD]])


def recent_rejections(store: Store, count: int) -> list[RejectedEvent]:
    entries = store.redis.xrevrange(store.keys.rejected, count=count)
    return [msgspec.json.decode(entry[FIELD], type=RejectedEvent) for _, entry in entries]
