"""The one processing path. A new stage is a file here and a line in `STAGES`."""

from squadsense.settings import Settings
from squadsense.stages.archive import HistorySink, TickSink
from squadsense.stages.base import Stage
from squadsense.stages.formations import FormationStage
from squadsense.stages.styles import StyleStage

STAGES: dict[str, type[Stage]] = {
    "styles": StyleStage,
    "formations": FormationStage,
    "archive": TickSink,
    "history": HistorySink,
}

WORKERS = tuple(dict.fromkeys(stage.worker for stage in STAGES.values()))


def stages_for(settings: Settings) -> dict[str, type[Stage]]:
    """The sinks run only where there is an archive."""
    return {name: stage for name, stage in STAGES.items() if settings.archive or not stage.is_sink}
