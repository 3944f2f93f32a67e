"""The tactics. An ambush's two phases are told apart as if they were two tactics."""

from typing import NamedTuple


class Tactic(NamedTuple):
    label: str
    phase: str | None = None

    def __str__(self) -> str:
        return f"{self.label} {self.phase}" if self.phase else self.label


TACTICS = (
    NONE := Tactic("none"),
    SET := Tactic("ambush", "set"),
    SPRUNG := Tactic("ambush", "sprung"),
    LURE := Tactic("lure"),
    FLANK := Tactic("flank"),
    ASSAULT := Tactic("assault"),
    BOUNDING := Tactic("bounding"),
    WITHDRAW := Tactic("withdraw"),
    SIEGE := Tactic("siege"),
    FORTIFY := Tactic("fortify"),
)
"""In the order of the recogniser's probabilities."""

LABELS = tuple(dict.fromkeys(tactic.label for tactic in TACTICS))
