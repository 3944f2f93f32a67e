"""Every stage over one mixed stream, with all state in memory and no clock."""

from collections import Counter
from collections.abc import Sequence
from operator import itemgetter
from types import NoneType
from typing import Any

from squadsense.events import Fault
from squadsense.events.kinds import KIND_OF
from squadsense.events.outgoing import Outgoing
from squadsense.settings import Settings
from squadsense.stages import stages_for
from squadsense.stages.archive import Sink
from squadsense.stages.base import Batch, Counts, Effects, Options, Repeat
from squadsense_models.events.schema import Event
from squadsense_models.ticks import NO_TICKS, TickBatch


class Pipeline:
    def __init__(self, settings: Settings, options: Options = Options()) -> None:  # noqa: B008 (frozen)
        self.counts: Counts = Counter()
        stages = [stage(settings, options) for stage in stages_for(settings).values()]
        self._stages = [stage for stage in stages if not stage.is_sink]
        self.sinks = [stage for stage in stages if isinstance(stage, Sink)]

    def run(
        self, items: Sequence[Event | Fault | None], ticks: TickBatch = NO_TICKS
    ) -> list[tuple[int, Outgoing | Fault]]:
        """Each output with the index of its input, in that order, so that they do not show where batches begin."""
        outputs: list[tuple[int, Outgoing | Fault]] = [(n, item) for n, item in enumerate(items) if type(item) is Fault]
        every_effects = []
        for stage in self._stages:
            types = {type_ for type_, kind in KIND_OF.items() if kind.topic == stage.topic or kind.broadcast}
            types |= {NoneType} if stage.topic == "ticks" else set()
            inputs: dict[int, Any] = {n: item for n, item in enumerate(items) if type(item) in types}
            every_effects.append(
                effects := stage.process(
                    Batch(list(inputs.values()), ticks=ticks if stage.topic == "ticks" else NO_TICKS)
                )
            )
            places = list(inputs)
            outputs += [(places[cause], event) for cause, _, event in effects.outputs if not isinstance(event, Repeat)]
        self._conclude(items, ticks, every_effects, last=False)
        return sorted(outputs, key=itemgetter(0))

    def finish(self) -> list[Outgoing | Fault]:
        """The last outputs, once the input is over."""
        every_effects = [stage.finish() for stage in self._stages]
        self._conclude((), NO_TICKS, every_effects, last=True)
        return [event for effects in every_effects for _, _, event in effects.outputs if not isinstance(event, Repeat)]

    def _conclude(self, items: Sequence[Any], ticks: TickBatch, every_effects: list[Effects], *, last: bool) -> None:
        for effects in every_effects:
            self.counts += effects.counts
        for sink in self.sinks:
            history = [row for effects in every_effects for _, row in effects.history]
            sink.keep(Batch(history) if sink.topic == "history" else Batch(items, ticks=ticks), last=last)
