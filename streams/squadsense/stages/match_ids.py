"""Tell apart the matches to which a game has given one id, so that their events' ids differ."""

from collections.abc import Container, Iterable
from copy import copy
from functools import partial

from squadsense.events.outputs import AlertEvent, event_id
from squadsense.records import nth_match_id
from squadsense.stages.base import Output, Repeat
from squadsense.store.connection import Store
from squadsense.store.transaction import Transaction
from squadsense_models.events.faults import Fault

REMEMBERED_S = 24 * 3600


class MatchNumbers:
    """Counts the matches of each id. The count is negative while its last match has only gone idle."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._unsaved: set[str] = set()

    def close(self, match_id: str, *, is_live: bool, ended: bool) -> None:
        count = self._counts.get(match_id, 0)
        if is_live or count < 0:
            self._counts[match_id] = self._number(match_id) * (1 if ended else -1)
            self._unsaved.add(match_id)

    def renumber(self, output: Output) -> Output:
        """Give an event of any match but the first with its id another `id`, as the archive does to its rows."""
        cause, match_id, event = output
        if (number := self._number(match_id)) == 1 or isinstance(event, Fault | Repeat):
            return output
        salt = nth_match_id(match_id, number)
        event = copy(event)
        for name in filter(partial(hasattr, event), ("id", "fight_id")):
            setattr(event, name, event_id(getattr(event, name), salt))
        if isinstance(event, AlertEvent) and "fight_id" in event.subject:
            event.subject = event.subject | {"fight_id": event_id(event.subject["fight_id"], salt)}
        return Output(cause, match_id, event)

    def read(self, match_ids: Iterable[str], store: Store) -> None:
        if new := [match_id for match_id in match_ids if match_id not in self._counts]:
            counts = store.redis.mget(list(map(store.keys.match_count, new)))
            self._counts |= {match_id: int(count or 0) for match_id, count in zip(new, counts, strict=True)}

    def save(self, write: Transaction) -> None:
        for match_id in self._unsaved:
            write.add("SETEX", write.keys.match_count(match_id), REMEMBERED_S, self._counts[match_id])
        self._unsaved = set()

    def keep_only(self, match_ids: Container[str]) -> None:
        """Let go of the other counts that Redis has."""
        self._counts = {id_: count for id_, count in self._counts.items() if id_ in match_ids or id_ in self._unsaved}

    def release(self, kept: Container[str]) -> None:
        self._unsaved = set()  # any that is left belongs to a write that failed
        self.keep_only(kept)

    def _number(self, match_id: str) -> int:
        count = self._counts.get(match_id, 0)
        return -count if count < 0 else count + 1
