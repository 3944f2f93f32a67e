"""What one process runs on."""

from collections.abc import Sequence
from dataclasses import dataclass

from squadsense.metrics import Vitals
from squadsense.runtime.producer import Publisher
from squadsense.settings import Settings
from squadsense.store.connection import Store


@dataclass(frozen=True)
class System:
    settings: Settings
    store: Store
    publisher: Publisher
    workers: Sequence[Vitals]
    """Of the workers in this process."""
