import numpy as np
import pytest

from benchmarks.formations.groups import marching, pair_counts
from squadsense_models.formations import Groups


def followed(moments):
    groups = Groups()
    return [groups.observe(*moment[:3]) or {} for moment in moments]


@pytest.mark.parametrize(("spacing_m", "speed"), [(1, 1), (5, 3), (25, 4)])
def test_four_squads_are_found_at_any_scale_and_cross_without_merging(spacing_m, speed):
    counts = np.zeros(3)
    for seed in range(300, 304):
        moments = marching(seed, spacing_m, speed, hz=5, seconds=120)
        found = followed(moments)
        counts += sum(
            pair_counts(m.squads, groups.values()) for m, groups in zip(moments[::5], found[::5], strict=True)
        )
        assert found[150] == found[-1] != {}  # the same members under the same ids, before the crossing and after
    right, grouped, true = counts
    assert 2 * right / (grouped + true) > 0.95


def test_a_group_outlasts_a_halt_in_which_its_members_mill_about_and_the_deaths_of_all_but_one():
    groups, chance, seen = Groups(), np.random.default_rng(0), []
    at = 4 * np.arange(5, dtype=complex)
    for ts in np.arange(0, 120, 0.5):
        circling = 1.5 * np.exp(1j * (0.4 * ts + 2 * np.arange(5))) + 0.1 * chance.normal(size=5)
        at = at + (circling if 40 <= ts < 70 else 4j)
        living = 5 if ts < 80 else 2 if ts < 100 else 1
        seen.append(groups.observe(ts, "abcde"[:living], at[:living].view(float).reshape(-1, 2)))
    assert {number for found in seen for number in found} == {1}
    assert (seen[150], seen[-1]) == ({1: [0, 1, 2, 3, 4]}, {1: [0]})


def test_a_lone_walker_is_in_no_group_and_a_group_that_splits_leaves_its_id_to_the_larger_part():
    groups, start = Groups(), np.array([0, 3, 6, 9, 12, 500], complex)
    seen = []
    for ts in np.arange(0, 60, 0.5):
        at = start + 2j * ts + np.array([0, 0, 0, 3, 3, 0]) * max(ts - 20, 0)
        seen.append(groups.observe(ts, tuple("abcdef"), at.view(float).reshape(-1, 2)))
    ((first_id, together),) = seen[30].items()
    assert together == [0, 1, 2, 3, 4]
    assert (seen[-1][first_id], sorted(seen[-1].values())) == ([0, 1, 2], [[0, 1, 2], [3, 4]])
