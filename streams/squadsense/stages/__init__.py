"""The one processing path. A new stage is a file here and a line in `STAGES`."""

from squadsense.stages.contract import Stage
from squadsense.stages.formations import FormationStage
from squadsense.stages.styles import StyleStage

STAGES: dict[str, type[Stage]] = {
    "styles": StyleStage,
    "formations": FormationStage,
}
