"""A round that is over may come again: as stragglers, sent again, or played again."""

import pytest

from squadsense.events import Reader
from squadsense.runtime.pipeline import Pipeline
from squadsense.settings import load_settings
from tests.game import as_lines, end, march


def in_round(number, ticks):
    return [tick | {"round": number} for tick in ticks]


def labels(events):
    outputs = [output for _, output in Pipeline(load_settings()).run(Reader().events(as_lines(events)))]
    return [(each.round, each.label) for each in outputs if getattr(each, "label", "none") != "none"]


@pytest.mark.parametrize("between", [[end(round=1)], in_round(2, march("column"))], ids=["ended", "restored"])
@pytest.mark.parametrize(
    ("again", "is_played"),
    [
        (march("line", 30, 33), True),
        (march("line", 0, 3), True),
        (march("line", 2, 21), True),
        (march("wedge", 0, 20), False),
        (march("line", 20, 30), False),
    ],
    ids=["later", "from the start", "from midway", "sent again", "aftermath"],
)
def test_a_round_that_is_played_again_starts_afresh(between, again, is_played):
    first = [*in_round(1, march("wedge", 0, 20)), *between]
    assert labels(first + in_round(1, again)) == labels(first) + [("1", "line")] * is_played


def test_each_playing_of_a_round_has_formation_events_with_ids_of_their_own():
    plays = [[*in_round(1, march(shape, 0, 5)), end(round=1)] for shape in ("wedge", "line", "wedge")]
    outputs = Pipeline(load_settings()).run(Reader().events(as_lines([event for play in plays for event in play])))
    first, again = [each for _, each in outputs if getattr(each, "label", None) == "wedge"]
    assert first.ts == again.ts
    assert first.id != again.id


def test_spectators_get_no_events():
    watching = [tick | {"team": team} for tick in march("wedge") for team in ("Spectator", "TEAM_SPECTATOR")]
    assert labels(watching + march("line")) == [(None, "line")]
