"""When to play each event of a recording."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from squadsense_models.events.schema import CombatEvent, Event, PositionEvent, TickEvent
from squadsense_models.formations import Tick

LONGEST_GAP_S = 60
BATCH = 500

E = TypeVar("E", bound=Event | Tick)


def timetable(events: Iterable[E], speed: float) -> Iterator[tuple[float, list[E]]]:
    """Batches, each with the seconds from the start at which it is due.

    Each match keeps its own time, from when it first appears, and a jump in it is not waited for. A result goes
    with the ticks around it: the days between two matches are no part of their pace.
    """
    began: dict[str, float] = {}
    due, batch = 0.0, list[E]()
    for event in events:
        next_due = due
        if isinstance(event, Tick | TickEvent | PositionEvent | CombatEvent):
            match_id, offset = event.match_id, event.ts / speed
            if match_id not in began or abs(began[match_id] + offset - due) > LONGEST_GAP_S / speed:
                began[match_id] = due - offset
            next_due = max(due, round(began[match_id] + offset, 3))
        if batch and (next_due > due or len(batch) == BATCH):
            yield due, batch
            batch = []
        due = next_due
        batch.append(event)
    if batch:
        yield due, batch
