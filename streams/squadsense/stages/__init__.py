"""The one processing path. A new stage is a file here and a line in `STAGES`.

A stage's file is imported only by `load`, so that a process pays for just the models and libraries that it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from squadsense.settings import Settings

if TYPE_CHECKING:
    from squadsense.stages.base import Stage


class StageSpec(NamedTuple):
    """Where a stage's class is, as "module.Class", and how it is run."""

    location: str
    worker: str
    """The `squadsense worker` that runs it."""
    topic: str
    """`ticks` or `matches`, as in the table of event types, or `history`."""
    is_sink: bool = False
    """A sink only keeps what others also read, so it sheds, rejects and passes on nothing. Its keys are the numbers of
    partitions, as text. They are stored only when it says that they are urgent, or before they move."""

    def load(self) -> "type[Stage]":
        module, name = self.location.split(".")
        stage: type[Stage] = getattr(import_module(f"{__name__}.{module}"), name)
        return stage


STAGES = {
    "styles": StageSpec("styles.StyleStage", worker="styles", topic="matches"),
    "formations": StageSpec("formations.FormationStage", worker="formations", topic="ticks"),
    "archive": StageSpec("archive.TickSink", worker="archive", topic="ticks", is_sink=True),
    "history": StageSpec("archive.HistorySink", worker="archive", topic="history", is_sink=True),
}

WORKERS = tuple(dict.fromkeys(stage.worker for stage in STAGES.values()))


def stages_for(settings: Settings) -> dict[str, StageSpec]:
    """Return the stages that these settings call for. The sinks run only if there is an archive."""
    return {name: stage for name, stage in STAGES.items() if settings.archive or not stage.is_sink}
