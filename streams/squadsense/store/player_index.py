"""The index of players, by style, by archetype and by the words of their ids and names.

It is one sorted set, in the order of its entries' bytes. Each is a heading, a zero byte and an id. So a count, a page
or a search takes about as long among a million players as among ten. A hash holds what each player is listed under.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import msgspec

from squadsense.store.connection import Store
from squadsense.store.transaction import Transaction

EVERYONE = "*"
SEARCHED_THROUGH = 5000
"""Among so many players or fewer, a search looks inside ids and names too, and not only at how they begin."""

_TERM, _LAST_BYTE = "?", b"\xff"
_WORDS_LISTED = 4


class Listing(NamedTuple):
    style_id: str | None
    archetype_id: str | None
    name: str | None


_decode = msgspec.msgpack.Decoder(Listing).decode


def update_index(transaction: Transaction, listings: Mapping[str, Listing | None]) -> None:
    """List these players anew, and take out those who map to None. Only what has changed is written."""
    keys, gone, added = transaction.keys, list[str](), list[str | int]()
    stored = transaction.store.redis.hmget(keys.listings, list(listings)) if listings else []
    for (player_id, listing), old in zip(listings.items(), stored, strict=True):
        if listing is None:
            gone.append(f"{EVERYONE}\0{player_id}")
        if (new := listing and msgspec.msgpack.encode(listing)) != old:
            transaction.only_if(keys.listings, old or b"", player_id)
            transaction.add(*(("HSET", keys.listings, player_id, new) if new else ("HDEL", keys.listings, player_id)))
            before, after = _entries(player_id, old and _decode(old)), _entries(player_id, listing)
            gone += before - after
            added += (part for entry in after - before for part in (0, entry))
    transaction.add_each("ZREM", keys.player_index, gone)
    transaction.add_each("ZADD", keys.player_index, added)


def add_to_index(store: Store, player_ids: list[str]) -> None:
    """Put players among `EVERYONE`, where a survey will come to them. It takes out any who have gone meanwhile."""
    if player_ids:
        store.redis.zadd(store.keys.player_index, {f"{EVERYONE}\0{player_id}": 0 for player_id in player_ids})


def _entries(player_id: str, listing: Listing | None) -> set[str]:
    if not listing:
        return set()
    words = _fold(listing.name or "").split()
    terms = [_fold(player_id), *(" ".join(words[n:]) for n in range(min(len(words), _WORDS_LISTED)))]
    headings = [EVERYONE, listing.style_id, listing.archetype_id, *(_TERM + term for term in terms)]
    return {f"{heading}\0{player_id}" for heading in headings if heading}


def _fold(text: str) -> str:
    return text.casefold().replace("\0", "")


def count_members(store: Store, group_ids: Collection[str]) -> dict[str, int]:
    """Return how many players each style or archetype has."""
    pipeline = store.redis.pipeline(transaction=False)
    for group_id in group_ids:
        pipeline.zlexcount(store.keys.player_index, f"({group_id}\0", f"({group_id}\1")
    return dict(zip(group_ids, pipeline.execute(), strict=True))


def list_members(store: Store, group_id: str, limit: int, after: str = "") -> list[str]:
    """Return the next ids in a style, an archetype or `EVERYONE`, in the order of their bytes."""
    return _read_ids(store, f"({group_id}\0{after}".encode(), f"({group_id}\1".encode(), limit)


def find_players(store: Store, text: str, limit: int) -> tuple[list[str], bool]:
    """Return the ids whose id or name has this text in any letter case, and whether there are no others.

    Those that begin with it, or that have a word of their name that does, come first.
    """
    start = f"[{_TERM}{(text := _fold(text))}".encode()
    found = dict.fromkeys(_read_ids(store, start, start + _LAST_BYTE, limit * (1 + _WORDS_LISTED) + 1))
    if is_small := store.redis.hlen(store.keys.listings) <= SEARCHED_THROUGH:
        names = read_names(store, everyone := list_members(store, EVERYONE, SEARCHED_THROUGH))
        found |= {id_: None for id_ in everyone if text in _fold(id_) or text in _fold(names.get(id_, ""))}
    return list(found)[:limit], is_small and len(found) <= limit


def read_names(store: Store, player_ids: Iterable[str]) -> dict[str, str]:
    """Return the names of those of the players who have one."""
    stored = store.redis.hmget(store.keys.listings, ids) if (ids := list(player_ids)) else []
    return {id_: name for id_, listing in zip(ids, stored, strict=True) if listing and (name := _decode(listing).name)}


def _read_ids(store: Store, start: bytes, end: bytes, limit: int) -> list[str]:
    entries = store.redis.zrangebylex(store.keys.player_index, start, end, 0, limit)
    return [entry.decode().partition("\0")[2] for entry in entries]
