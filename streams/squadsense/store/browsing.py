"""Reads for a person who is looking around. Each does a bounded amount of work, however large the game."""

import re

import msgspec

from squadsense.events.outgoing import AlertEvent
from squadsense.store.connection import Store
from squadsense.store.feeds import FIELD

SCAN_KEYS = 1000
SCAN_STEPS = 25


def recent_alerts(store: Store, count: int) -> list[AlertEvent]:
    """The newest first."""
    entries = store.redis.xrevrange(store.keys.alerts, count=count)
    return [msgspec.json.decode(entry[FIELD], type=AlertEvent) for _, entry in entries]


def some_players(store: Store, count: int) -> tuple[list[str], bool]:
    """About `count` ids, in no order, and whether there are no others."""
    stem, found, cursor = store.keys.player(""), set[str](), 0
    for _ in range(SCAN_STEPS):
        cursor, keys = store.redis.scan(cursor, match=f"{stem}*", count=SCAN_KEYS)
        found.update(key.decode().removeprefix(stem) for key in keys)
        if cursor == 0 or len(found) >= count:
            break
    return list(found), cursor == 0


def find_players(store: Store, text: str, count: int) -> tuple[list[str], bool]:
    """Up to `count` ids that contain the text, the shortest first, and whether there are no others.

    Players have no index, so only so many keys are looked through. A whole id is always found.
    """
    stem = store.keys.player("")
    pattern = stem + "*" + re.sub(r"[\\*?\[\]]", r"\\\g<0>", text) + "*"
    found = {text} if store.redis.exists(store.keys.player(text)) else set()
    cursor = 0
    for _ in range(SCAN_STEPS):
        cursor, keys = store.redis.scan(cursor, match=pattern, count=SCAN_KEYS)
        found.update(key.decode().removeprefix(stem) for key in keys)
        if cursor == 0 or len(found) > count:
            break
    return sorted(found, key=lambda id_: (len(id_), id_))[:count], cursor == 0 and len(found) <= count
