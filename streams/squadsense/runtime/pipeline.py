"""Run every stage over one mixed stream, with all state in memory and no clock. This is what `replay` uses."""

import ctypes
import platform
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from types import NoneType
from typing import TYPE_CHECKING, Any, cast

from squadsense.events.outputs import Outgoing
from squadsense.records import KIND_OF
from squadsense.settings import Settings
from squadsense.stages import STAGES, stages_for
from squadsense.stages.base import Batch, Counts, Effects, Options, Origin, Repeat, Stage
from squadsense_models.events.faults import Fault
from squadsense_models.events.schema import Event
from squadsense_models.ticks import NO_TICKS, TickBatch

if TYPE_CHECKING:
    from squadsense.stages.archive import Sink

_TOPIC_OF = {type_: kind.topic for type_, kind in KIND_OF.items()} | {NoneType: "ticks"}
_BROADCAST = {type_ for type_, kind in KIND_OF.items() if kind.broadcast}
_KEPT_BYTES = 32 * 2**20
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def keep_freed_memory() -> None:
    """Stop glibc from giving each batch's arrays back to the system, only to fault them in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, _KEPT_BYTES)


class Pipeline:
    """Starts each stage at its first event, so that a file loads only the models that it needs."""

    def __init__(self, settings: Settings, options: Options = Options()) -> None:  # noqa: B008 (frozen)
        self.counts: Counts = Counter()
        self._arrived, self._batches = time.time(), 0
        self.stages: dict[str, Stage] = {}
        """Those that have started, by name. The sinks are not among them."""
        self._settings, self._options = settings, replace(options, keeps_history=bool(settings.archive))
        self._topics = {name: spec.topic for name, spec in stages_for(settings).items() if not spec.is_sink}
        self.sinks = [
            cast("Sink[Any]", spec.load()(settings)) for spec in stages_for(settings).values() if spec.is_sink
        ]
        if any(map(settings.given, ("model", "tactics_model", "fights_model", "device", "rules"))):
            self._start("formations")  # only the models can tell if these are wrong, and that should show at once

    def run(
        self, items: Sequence[Event | Fault | None], ticks: TickBatch = NO_TICKS
    ) -> list[tuple[int, Outgoing | Fault]]:
        """Process a batch, in which each None stands for the next of `ticks`.

        Return each output with the index of its input. They are in that order, so they do not show where batches begin.
        """
        present = set(map(type, items))
        self._arrived, self._batches = time.time(), self._batches + 1
        outputs: list[tuple[int, Outgoing | Fault]] = []
        if Fault in present:
            outputs += [(n, item) for n, item in enumerate(items) if type(item) is Fault]
        all_effects = []
        for name, topic in self._topics.items():
            own = {type_ for type_ in present if _TOPIC_OF.get(type_) == topic}
            if not own and name not in self.stages:
                continue
            wanted = own | _BROADCAST
            places: Sequence[int] = range(len(items))
            inputs: Sequence[Any] = items
            if not present <= wanted:
                places = [n for n, item in enumerate(items) if type(item) in wanted]
                inputs = [items[n] for n in places]
            effects = self._start(name).process(self._batch(inputs, ticks if topic == "ticks" else NO_TICKS, places))
            outputs += [(places[cause], event) for cause, _, event in effects.outputs if not isinstance(event, Repeat)]
            all_effects.append(effects)
        self._count_and_archive(items, ticks, all_effects, last=False)
        return sorted(outputs, key=itemgetter(0))

    def finish(self) -> list[Outgoing | Fault]:
        """Return the last outputs, once the input is over."""
        all_effects = [self.stages[name].finish() for name in self._topics if name in self.stages]
        self._count_and_archive((), NO_TICKS, all_effects, last=True)
        return [event for effects in all_effects for _, _, event in effects.outputs if not isinstance(event, Repeat)]

    def _start(self, name: str) -> Stage:
        if name not in self.stages:
            self.stages[name] = STAGES[name].load()(self._settings, self._options)
        return self.stages[name]

    def _batch(self, inputs: Sequence[Any], ticks: TickBatch, places: Sequence[int] = range(sys.maxsize)) -> Batch:
        return Batch(inputs, ticks=ticks, origin_of=lambda n: Origin(self._arrived, (self._batches, places[n])))

    def _count_and_archive(
        self, items: Sequence[Any], ticks: TickBatch, all_effects: list[Effects], *, last: bool
    ) -> None:
        for effects in all_effects:
            self.counts += effects.counts
        for sink in self.sinks:
            history = [row for effects in all_effects for _, row in effects.history]
            sink.keep(
                self._batch(history, NO_TICKS) if sink.topic == "history" else self._batch(items, ticks), last=last
            )
