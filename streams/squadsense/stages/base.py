"""What every stage is: a batch in, a timer, a snapshot and a restore.

A stage's state is divided by key, a match or a player, which is also its events' key in Kafka. `process` and `timer`
compute in memory and say which keys they changed. When those are stored is the worker's choice. `replay` never stores.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from squadsense.events import Fault
from squadsense.events.history import History, alert_row
from squadsense.events.kinds import Erasure, UnitErasure
from squadsense.events.outgoing import AlertEvent, Outgoing
from squadsense.events.packing import PackedTick
from squadsense.settings import Settings
from squadsense.store.connection import Store
from squadsense.store.transaction import Transaction
from squadsense_models.events.schema import Event
from squadsense_models.formations import Ensemble
from squadsense_models.styles import StyleModel

Input = Event | PackedTick | Erasure | UnitErasure | History
Counts = Counter[tuple[str, str]]
"""By family and label, as in the metrics."""
KeyFilter = Callable[[str], bool]

TIMER = -1
"""The cause of an output that no input gave rise to."""


@dataclass(frozen=True)
class Batch:
    """Inputs in order, and the wall clock, by which only idleness goes."""

    inputs: Sequence[Input]
    now: float = 0.0
    first_arrived: Mapping[int, float] = field(default_factory=dict)
    """By index, when each input that was passed on from another partition first reached Kafka."""
    partition: int = 0
    """For a sink: the one that all the inputs are from."""


class Repeat(NamedTuple):
    """Asks for an earlier output to be sent again, if it is still stored."""

    match_id: str
    event_id: str


class Output(NamedTuple):
    cause: int
    """The index of the input in its batch, or `TIMER`."""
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
    named: list[tuple[str, str]] = field(default_factory=list)
    """A match and a unit that its outputs name, so that an erasure can find them."""

    def emit(self, cause: int, key: str, events: Sequence[Outgoing]) -> None:
        """What is stored of a key must agree with what has been said of it, so news makes it urgent."""
        for event in events:
            self.outputs.append(Output(cause, key, event))
            self.urgent.add(key)
            if isinstance(event, AlertEvent):
                self.history.append((key, alert_row(event)))

    def record(self, key: str, row: History) -> None:
        self.history.append((key, row))
        self.urgent.add(key)


@dataclass(frozen=True)
class Options:
    """What `replay` and the benchmarks may choose beyond the settings."""

    every_tick: bool = False
    styles: StyleModel | None = None
    ensemble: Ensemble | None = None


class Stage(ABC):
    name: ClassVar[str]
    worker: ClassVar[str]
    """The `squadsense worker` that runs it."""
    topic: ClassVar[str]
    """`ticks` or `matches`, as in the table of event types, or `history`."""
    is_sink: ClassVar[bool] = False
    """It only keeps what others also read, so it sheds, rejects and passes on nothing. Its keys are the numbers of
    partitions, as text, and they are stored only when it says that they are urgent, or before they move."""
    batch_records: ClassVar[int] = 2000
    takes_packed_ticks: ClassVar[bool] = False
    """Any squad's tick may come as a `PackedTick`, which is much cheaper to read from a record."""

    @abstractmethod
    def __init__(self, settings: Settings, options: Options = Options()) -> None: ...

    @abstractmethod
    def process(self, batch: Batch) -> Effects:
        """The outputs must not depend on where batches begin."""

    @abstractmethod
    def timer(self, watermark: float) -> Effects:
        """Let go of what is idle. Every input that had arrived by the time `watermark` has been processed."""

    @abstractmethod
    def snapshot(self, keys: Collection[str], write: Transaction) -> None:
        """Add the state of these keys to a write, or its deletion if they have none."""

    @abstractmethod
    def restore(self, gained: KeyFilter, store: Store, now: float) -> None:
        """Read the live state of keys that have come to this worker."""

    @abstractmethod
    def release(self, lost: KeyFilter) -> None:
        """Drop keys from memory, with no output."""

    @abstractmethod
    def health(self) -> dict[str, Any]:
        """Figures about the model, by name."""

    def warm_up(self) -> None:  # noqa: B027
        """Load or compile what a batch will need, since live ticks would go stale meanwhile."""

    def finish(self) -> Effects:
        """A recording is over, so give whatever waits for more input. Its cause is `TIMER`."""
        return Effects()

    def prefetch(self, batch: Batch, store: Store) -> None:  # noqa: B027
        """Read what a batch needs, for a stage with more keys than fit in memory."""

    def show(self, write: Transaction) -> None:  # noqa: B027
        """Add the live view of what has changed since the last call, for a stage that has one."""
