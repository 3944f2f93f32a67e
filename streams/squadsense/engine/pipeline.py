"""Every stage over one mixed stream, with all state in memory and no clock."""

from collections import Counter
from collections.abc import Sequence
from operator import itemgetter

from squadsense.events import Fault
from squadsense.events.kinds import KIND_OF
from squadsense.events.outgoing import Outgoing
from squadsense.events.schema import Event
from squadsense.settings import Settings
from squadsense.stages import STAGES
from squadsense.stages.contract import Batch, Counts, Options, Repeat


class Pipeline:
    def __init__(self, settings: Settings, options: Options = Options()) -> None:  # noqa: B008 (frozen)
        self.counts: Counts = Counter()
        self._stages = [stage(settings, options) for stage in STAGES.values()]

    def run(self, items: Sequence[Event | Fault]) -> list[tuple[int, Outgoing | Fault]]:
        """Each output with the index of its input, in that order, so that they do not show where batches begin."""
        outputs: list[tuple[int, Outgoing | Fault]] = [(n, item) for n, item in enumerate(items) if type(item) is Fault]
        for stage in self._stages:
            types = {type_ for type_, kind in KIND_OF.items() if kind.topic == stage.topic or kind.broadcast}
            inputs = {n: item for n, item in enumerate(items) if type(item) in types}
            effects, places = stage.process(Batch(list(inputs.values()))), list(inputs)  # type: ignore[arg-type]
            outputs += [(places[cause], event) for cause, _, event in effects.outputs if not isinstance(event, Repeat)]
            self.counts += effects.counts
        return sorted(outputs, key=itemgetter(0))

    def finish(self) -> list[Outgoing | Fault]:
        """The last outputs, once the input is over."""
        outputs: list[Outgoing | Fault] = []
        for stage in self._stages:
            effects = stage.finish()
            outputs += [event for _, _, event in effects.outputs if not isinstance(event, Repeat)]
            self.counts += effects.counts
        return outputs
