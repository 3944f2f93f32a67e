"""What every stage is: a batch in, a timer, a snapshot and a restore.

A stage's state is divided by key, a match or a player, which is also its events' key in Kafka. `process` and `timer`
compute in memory, and say which keys they changed. The worker chooses when to store those. `replay` never does.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from squadsense.events.outputs import AlertEvent, History, Outgoing, alert_row
from squadsense.records import Erasure, UnitErasure
from squadsense.settings import Settings
from squadsense.stages import STAGES
from squadsense_models.events.faults import Fault
from squadsense_models.events.schema import Event
from squadsense_models.ticks import NO_TICKS, Indices, TickBatch

if TYPE_CHECKING:
    from squadsense.store.connection import Store
    from squadsense.store.transaction import Transaction
    from squadsense_models.formations import Ensemble
    from squadsense_models.styles import StyleModel

Input = Event | Erasure | UnitErasure | History
Counts = Counter[tuple[str, str]]
"""By family and label, as in the metrics."""
KeyFilter = Callable[[str], bool]

TIMER = -1
"""The cause of an output that no input gave rise to. Any other's is its input's index."""


class Origin(NamedTuple):
    """When an input reached its topic, and its place there. Every stage that reads the input sees the same."""

    arrived: float
    place: tuple[int, ...]


@dataclass(frozen=True)
class Batch:
    """Inputs in order, where each None stands for the next of `ticks`."""

    inputs: Sequence[Input | None]
    now: float = 0.0
    """The wall clock, by which only idleness goes."""
    ticks: TickBatch = NO_TICKS
    first_arrived: Mapping[int, float] = field(default_factory=dict)
    """By index, when each input that was passed on from another partition first reached Kafka."""
    partition: int = 0
    """For a sink: the one that all the inputs are from."""
    origin_of: Callable[[int], Origin] = lambda index: Origin(0.0, (index,))

    @cached_property
    def events(self) -> list[tuple[int, Input]]:
        """The inputs that are not in `ticks`, each with its index."""
        if len(self.ticks) == len(self.inputs):
            return []
        return [(n, event) for n, event in enumerate(self.inputs) if event is not None]

    @property
    def tick_causes(self) -> Indices:
        """The index of each of `ticks` among the inputs."""
        return np.delete(np.arange(len(self.inputs)), [n for n, _ in self.events])


class Repeat(NamedTuple):
    """Asks for an earlier output to be sent again, if it is still stored."""

    match_id: str
    event_id: str


class Output(NamedTuple):
    cause: int
    key: str
    event: Outgoing | Fault | Repeat


@dataclass
class Effects:
    """A stage's outputs, and what it changed."""

    outputs: list[Output] = field(default_factory=list)
    changed: set[str] = field(default_factory=set)
    """Keys that can wait for a checkpoint, since their inputs can be read again."""
    urgent: set[str] = field(default_factory=set)
    """Keys to store together with these outputs."""
    counts: Counts = field(default_factory=Counter)
    timings: list[tuple[str, float]] = field(default_factory=list)
    history: list[tuple[str | int, History]] = field(default_factory=list)
    """Rows for the archive, each with its key or else its partition."""
    units_named: list[tuple[str, str]] = field(default_factory=list)
    """A match and a unit that its outputs name, so that an erasure can find them."""

    def emit(self, cause: int, key: str, events: Sequence[Outgoing]) -> None:
        """Add outputs. What is stored of a key must agree with what has been said of it, so they make it urgent."""
        for event in events:
            self.outputs.append(Output(cause, key, event))
            self.urgent.add(key)
            if isinstance(event, AlertEvent):
                self.history.append((key, alert_row(event)))

    def record(self, key: str, row: History) -> None:
        """Add a row for the archive."""
        self.history.append((key, row))
        self.urgent.add(key)


@dataclass(frozen=True)
class Options:
    """What `replay` and the benchmarks may choose beyond the settings."""

    every_tick: bool = False
    keeps_history: bool = True
    """False if nothing will read `Effects.history`, so that a stage may leave it out."""
    styles: "StyleModel | None" = None
    ensemble: "Ensemble | None" = None


class Stage(ABC):
    name: ClassVar[str]
    """Its key in `STAGES`."""
    batch_records: ClassVar[int] = 2000

    @abstractmethod
    def __init__(self, settings: Settings, options: Options = Options()) -> None: ...

    @property
    def topic(self) -> str:
        return STAGES[self.name].topic

    @property
    def is_sink(self) -> bool:
        return STAGES[self.name].is_sink

    @abstractmethod
    def process(self, batch: Batch) -> Effects:
        """Compute a batch's outputs, which must not depend on where batches begin."""

    @abstractmethod
    def timer(self, watermark: float) -> Effects:
        """Let go of what is idle. Every input that had arrived by the time `watermark` has been processed."""

    @abstractmethod
    def snapshot(self, keys: Collection[str], write: "Transaction") -> None:
        """Add the state of these keys to a write, or its deletion if they have none."""

    @abstractmethod
    def restore(self, gained: KeyFilter, store: "Store", now: float) -> None:
        """Read the live state of keys that have come to this worker."""

    @abstractmethod
    def release(self, lost: KeyFilter) -> None:
        """Drop keys from memory, with no output."""

    @abstractmethod
    def health(self) -> dict[str, Any]:
        """Return figures about the model, by name."""

    def warm_up(self) -> None:  # noqa: B027
        """Load or compile what a batch will need, since live ticks would go stale meanwhile."""

    def finish(self) -> Effects:
        """Give the outputs that were waiting for more input, now that a recording is over."""
        return Effects()

    def prefetch(self, batch: Batch, store: "Store") -> None:  # noqa: B027
        """Read what a batch needs, for a stage with more keys than fit in memory."""

    def show(self, write: "Transaction", now: float) -> None:  # noqa: B027
        """Add the live views that someone is watching, for a stage that has any."""
