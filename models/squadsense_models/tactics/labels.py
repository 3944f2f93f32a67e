"""The tactics, and the evidence that goes with each. An ambush's two phases count as two tactics."""

from typing import NamedTuple


class Tactic(NamedTuple):
    label: str
    phase: str | None = None

    def __str__(self) -> str:
        return f"{self.label} {self.phase}" if self.phase else self.label


NONE = Tactic("none")
SET = Tactic("ambush", "set")
SPRUNG = Tactic("ambush", "sprung")
LURE = Tactic("lure")
FLANK = Tactic("flank")
ASSAULT = Tactic("assault")
BOUNDING = Tactic("bounding")
WITHDRAW = Tactic("withdraw")
SIEGE = Tactic("siege")
FORTIFY = Tactic("fortify")

TACTICS = (NONE, SET, SPRUNG, LURE, FLANK, ASSAULT, BOUNDING, WITHDRAW, SIEGE, FORTIFY)
"""In the order of the classifier's probabilities."""

LABELS = tuple(dict.fromkeys(tactic.label for tactic in TACTICS))

TRUST = dict(zip(TACTICS, (1.0, 0.3, 0.49, 0.55, 0.48, 0.67, 0.57, 0.75, 0.58, 0.88), strict=True))
"""Each tactic's probability times this is how often what should follow it does, in `arma-battles`.

`benchmarks.tactics.hindsight` measures that. Two cases of each outcome are added, since some tactics have few.
"""

EVIDENCE = {
    SET: {"still_s": "still_s", "passes_at_m": "miss_m", "enemy_speed_m_s": "enemy_speed"},
    SPRUNG: {"still_s": "waited_s", "first_shot_s_ago": "opened_s", "enemy_speed_m_s": "enemy_speed_then"},
    LURE: {"speed_m_s": "speed", "enemy_closing_m_s": "enemy_closing", "friends_in_wait_m": "wait_m"},
    FLANK: {"angle_deg": "off_friends_deg", "swept_deg": "swept_deg", "friends_range_m": "friends_range_m"},
    ASSAULT: {"closing_m_s": "closing", "last_fire_s_ago": "any_fire_s"},
    BOUNDING: {"turns": "turns", "speed_m_s": "speed_longer"},
    WITHDRAW: {"speed_m_s": "speed", "last_fire_s_ago": "any_fire_s"},
    SIEGE: {"arc_deg": "arc_deg", "people_in_ring": "ring_people", "enemy_still_s": "enemy_still_s"},
    FORTIFY: {"still_s": "still_s", "radius_m": "spread_m", "widest_gap_deg": "gap_deg"},
}
"""For each tactic, the facts by which a person can check it: the name in an event, and the name in `FACTS`."""
