"""Every stage over one mixed stream, with all state in memory and no clock."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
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
        types, outputs = list(map(type, items)), list[tuple[int, Outgoing | Fault]]()
        if Fault in types:
            outputs += [(n, item) for n, item in enumerate(items) if type(item) is Fault]
        for stage in self._stages:
            takes = {type_ for type_, kind in KIND_OF.items() if kind.topic == stage.topic or kind.broadcast}
            taken = list(map(takes.__contains__, types))
            places = list(compress(range(len(items)), taken))
            effects = stage.process(Batch(list(compress(items, taken))))  # type: ignore[arg-type]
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
