"""Recorded play for training and evaluation: from files, or the stretches of an archive that someone has marked."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from squadsense.cli.recordings import REJECTIONS_SHOWN, read_batches, stderr
from squadsense.errors import UserError
from squadsense.events import Fault
from squadsense.settings import Settings
from squadsense.stages.grouping import Grouper
from squadsense_models.events.assembler import Assembler
from squadsense_models.events.schema import CombatEvent, EndEvent, PositionEvent, TickEvent, as_combat, as_tick
from squadsense_models.formations import Tick
from squadsense_models.records import Combat
from squadsense_models.tactics.window import MINUTE_S

Kind = Literal["formation", "tactic"]
Play = list[Tick | Combat]

LEAD_S = {"formation": 15, "tactic": MINUTE_S + 10}
"""How much of what came before a mark the model needs to see."""


def is_archive(source: str) -> bool:
    return "://" in source or Path(source).is_dir()


def read_play(sources: Sequence[str], settings: Settings, kind: Kind) -> Play:
    """There must be some ticks."""
    play = Play()
    for number, source in enumerate(sources, start=1):
        own = (
            _marked(source, settings, kind)
            if is_archive(source)
            else _as_labelled(_in_file(source, settings), settings)
        )
        # Two recordings may well use the same ids and times.
        play += (_renamed(event, f"{number}:") for event in own) if len(sources) > 1 else own
    if not any(isinstance(event, Tick) for event in play):
        raise UserError(f"There are no ticks in {', '.join(sources)}. A tick is an event with `units`.")
    return play


def read_ticks(sources: Sequence[str], settings: Settings) -> list[Tick]:
    return [event for event in read_play(sources, settings, "formation") if isinstance(event, Tick)]


def _in_file(file: str, settings: Settings) -> Iterator[object]:
    faults = 0
    for name, line, item in (line for batch in read_batches([Path(file)], settings.reader()) for line in batch):
        if isinstance(item, Fault) and (faults := faults + 1) <= REJECTIONS_SHOWN:
            stderr.print(f"warning: {name}, line {line}: {item.reason}")
        yield item
    if faults:
        stderr.print(f"warning: Events skipped because they could not be read: {faults:,}")


def _as_labelled(events: Iterable[object], settings: Settings) -> Iterator[Tick | Combat]:
    """With positions assembled and groups found, as the formations stage has them."""
    assembler, grouper = Assembler(settings.limits), Grouper(settings.limits)

    def grouped(ticks: Iterable[object]) -> Iterator[object]:
        for tick in ticks:
            is_team = isinstance(tick, TickEvent) and tick.squad_id is None
            yield from grouper.add(tick, 0, Counter()) if is_team else [tick]  # type: ignore[arg-type]

    def each() -> Iterator[object]:
        for event in events:
            yield from grouped([assembler.add(event) if isinstance(event, PositionEvent) else event])
            if isinstance(event, EndEvent):
                yield from (*grouped(assembler.end(event)), *grouper.end(event))
        yield from (*grouped(assembler.finish()), *grouper.finish())

    for event in each():
        if isinstance(event, TickEvent | CombatEvent):
            yield as_tick(event) if isinstance(event, TickEvent) else as_combat(event)


def _marked(location: str, settings: Settings, kind: Kind) -> Iterator[Tick | Combat]:
    from squadsense.archive.folder import Folder, NotArchived
    from squadsense.archive.reading import PastMatch, read_marks

    folder, marks = Folder(location), defaultdict(list)
    for mark in (mark for mark in read_marks(folder) if mark["kind"] == kind):
        marks[mark["match_id"]].append(mark)
    if not marks:
        raise UserError(f"The archive {folder.name} has no marked {kind}. Mark some in the dashboard's Matches view.")
    for match_id, own in marks.items():
        try:
            events = _as_labelled(PastMatch(folder, match_id).events(), settings)
        except NotArchived:
            stderr.print(f"warning: The marked match {match_id} has passed archive_days, and is gone.")
        else:
            yield from (event for event in events if _apply(own, event, kind))


def _apply(marks: Sequence[dict[str, Any]], event: Tick | Combat, kind: Kind) -> bool:
    """Give a tick the label of its latest mark. Returns whether the event is needed at all."""
    needed = False
    for mark in marks:
        if event.round in (None, mark["round"]) and mark["start_ts"] - LEAD_S[kind] <= event.ts <= mark["end_ts"]:
            is_own = isinstance(event, Tick) and event.squad[1:] == (mark["team"], mark["squad_id"])
            needed |= is_own or kind == "tactic"
            if is_own and event.ts >= mark["start_ts"]:
                setattr(event, "label" if kind == "formation" else "tactic", mark["label"])
    return needed


def _renamed(event: Tick | Combat, prefix: str) -> Tick | Combat:
    if isinstance(event, Combat):
        return event._replace(match_id=prefix + event.match_id)
    event.squad = event.squad._replace(match_id=prefix + event.squad.match_id)
    return event
