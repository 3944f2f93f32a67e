"""The tactics' definitions as plain tests of the facts, twice over.

`possible` is loose: what must be so for the word to be true at all. It bounds the network. `plain` is as tight as
works best, and is a recogniser by itself: the peer that the network has to beat.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from squadsense_models.tactics.labels import (
    ASSAULT,
    BOUNDING,
    FLANK,
    FORTIFY,
    LURE,
    SET,
    SIEGE,
    SPRUNG,
    TACTICS,
    WITHDRAW,
)
from squadsense_models.tactics.view.facts import NEVER_S
from squadsense_models.tactics.view.pairs import Views

PRECEDENCE = (SIEGE, SPRUNG, BOUNDING, LURE, FLANK, ASSAULT, WITHDRAW, FORTIFY, SET)

VOTES = {SET: 7, SPRUNG: 5, LURE: 2, FLANK: 4, ASSAULT: 5, BOUNDING: 2, WITHDRAW: 4, SIEGE: 1, FORTIFY: 4}
"""What the network's logit for a tactic gains where its plain rule holds. The network doubts all that its simulator
never showed it, so a rule gets as much say as it has earned on real battles."""


def possible(pairs: NDArray[Any]) -> NDArray[np.bool_]:
    """Shape (pairs, tactics but `none`)."""
    f = pairs["facts"]
    traded = np.minimum(f["fired_s"], f["fired_on_s"]) < NEVER_S
    engaged = traded | ((f["detail"] == 1) & (f["range_m"] < 250))  # most fire kills nobody
    falls_back = engaged & (np.minimum(f["closing"], f["closing_longer"]) < -0.4)
    in_reach = (f["range_m"] < 620) & (f["nearest"] > 0.35)
    takes_turns = (f["turns"] + (f["people"] > 3) > 1) & (f["left_behind"] < 0.55)
    hemmed_in = (f["arc_deg"] > 172) & (f["enemy_speed"] < 1) & (f["others_about"] <= f["ring_people"] / 3)
    under_fire = traded | (f["friends_fire_s"] < NEVER_S)
    worth_it = under_fire | ((f["enemies"] > 1) & (f["range_m"] < 400))
    tests = {
        SET: in_reach & (f["still_s"] >= 4) & (f["enemy_speed"] > 0.5) & ~traded,
        SPRUNG: (f["opened_s"] < 45) & (f["waited_s"] >= 4) & (f["enemy_speed_then"] > 0.4),
        LURE: traded & falls_back & (f["enemy_closing_longer"] > 0.2),
        FLANK: in_reach & (f["friends_fire_s"] < NEVER_S) & (f["off_friends_deg"] > 48) & (f["swept_deg"] > 8),
        ASSAULT: engaged & (f["closing"] > 0.4),
        BOUNDING: takes_turns & (f["speed_longer"] > 0.3) & ((f["people"] > 3) | (f["range_m"] < 620)),
        WITHDRAW: falls_back,
        SIEGE: in_reach & hemmed_in & worth_it & (f["ring_still"] > 0.5) & (f["speed"] < 1),
        FORTIFY: (f["people"] > 2) & (f["speed"] < 0.7),
    }
    return np.stack([tests[tactic] for tactic in TACTICS[1:]], axis=1)


def plain(pairs: NDArray[Any]) -> NDArray[np.bool_]:
    """Shape (pairs, tactics but `none`)."""
    f = pairs["facts"]
    contact_s = np.minimum(f["fired_s"], f["fired_on_s"])
    lately_s = np.where(f["detail"] > 1, 15, 45)  # kills are few and far between
    falls_back = (contact_s < 2 * lately_s) & (f["closing"] < -0.8) & (-f["closing"] > f["crossing"])
    led_on = (f["enemy_closing"] > 0.6) & (f["wait_m"] < 400) & (f["wait_off_deg"] < 45)
    walks_up = (f["enemy_closing"] > 0.4) & (f["enemy_speed"] > 0.8) & (f["miss_m"] < 200) & (f["range_m"] < 500)
    quiet = (f["enemy_opened_s"] == NEVER_S) & (f["any_fire_s"] > 30)
    struck_first = (f["opened_s"] < 20) & ((f["enemy_opened_s"] <= f["opened_s"]) | (f["enemy_opened_s"] == NEVER_S))
    goes_round = (f["off_friends_deg"] > 50) & (f["swept_deg"] > 20) & (f["closing"] > -0.7 * f["speed"] - 0.3)
    a_ring = (f["hollow"] > 0.5) & (f["gap_deg"] < 170) & (f["spread_m"] > 3)
    faces_out = np.where(f["has_yaw"] > 0.5, f["outward"] > 0.6, (f["people"] > 3) & (f["hollow"] > 0.68))
    tests = {
        SET: (f["still_s"] >= 8) & walks_up & quiet,
        SPRUNG: struck_first & (f["waited_s"] >= 8) & (f["enemy_speed_then"] > 0.8),
        LURE: falls_back & led_on,
        FLANK: (f["friends_fire_s"] < lately_s) & goes_round,
        ASSAULT: (contact_s < lately_s) & (f["closing"] > 0.9) & (f["closing"] > 2 * f["crossing"]),
        BOUNDING: (f["turns"] >= 1) & (f["speed_longer"] > 0.4) & (f["left_behind"] < 0.4) & (f["still_s"] < 6),
        WITHDRAW: falls_back,
        SIEGE: (f["arc_deg"] > 180) & (f["enemy_still_s"] >= 8) & (f["ring_still"] > 0.6) & (f["ring_people"] > 3),
        FORTIFY: (f["still_s"] >= 4) & a_ring & faces_out & (f["any_fire_s"] > 20),
    }
    return np.where(possible(pairs), np.stack([tests[tactic] for tactic in TACTICS[1:]], axis=1), False)


class Rules:
    """`plain` as a recogniser. Where several tactics fit, the first in `PRECEDENCE` wins."""

    version, device = "rules", "cpu"

    def logits(self, views: Views) -> NDArray[np.float32]:
        ranks = np.array([10 * (len(PRECEDENCE) - PRECEDENCE.index(tactic)) for tactic in TACTICS[1:]], np.float32)
        return np.where(plain(views.pairs), ranks, -np.inf)
