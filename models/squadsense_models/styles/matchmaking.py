"""Teams of even expected score, with parties kept together and with roles and archetypes spread over them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.features import Floats, Ints, read_rows, split_rows
from squadsense_models.styles.player import FEWEST_MATCHES, Player

_RECENT = 12  # matches that show what a player will pick
_FAIR = 0.03  # teams this far from the mean score are as bad as one player's worth of doubled role or archetype
_ENOUGH_RESULTS = 500
_STARTS, _TRIES = 16, 200


@dataclass(frozen=True)
class Pick:
    player_id: str
    expected_score: float | None
    """None if there is nothing at all to go by: no results and no ratings."""
    role: str | None
    """The one that they have played most of late."""
    archetype_id: str | None = None
    archetype_name: str | None = None


@dataclass(frozen=True)
class Team:
    players: list[Pick]
    expected_score: float | None
    """The sum of the players'."""


@dataclass(frozen=True)
class Lineup:
    teams: list[Team]
    gap: float
    """The strongest team's expected score less the weakest's, as a share of the mean."""
    warnings: list[str] = field(default_factory=list)


class Prospect(NamedTuple):
    score: float
    """NaN if it cannot be judged."""
    roles: Floats
    """(F,) how often they take each."""
    archetype: int | None
    matches: int


def prospect(
    catalogue: Catalogue,
    player: Player,
    archetype: int | None,
    venue: dict[str, str],
    expect: Callable[[Player, Sequence[bytes]], Floats],
) -> Prospect:
    """A player at a venue (a mode and a map). They are taken to pick as they lately have, or else as everyone does."""
    vocabulary = catalogue.vocabulary
    kinds = np.array([feature.kind for feature in vocabulary.features])
    free = ~np.isin(kinds, list(venue)) & (np.arange(len(kinds)) >= vocabulary.first_indicator)
    fixed = vocabulary.indicators(list(venue.items()))
    picks, choices = np.zeros(len(kinds)), []
    for numbers, indicators in split_rows(player.window, vocabulary.first_indicator)[-_RECENT:]:
        picked = [f for f in indicators if f < len(free) and free[f]]
        picks[picked] += 1
        choices.append(numbers + bytes(sorted(picked + fixed)))

    if not catalogue.results:  # there is no global fit yet, so only their own scores can say anything
        log_score = read_rows(player.window, catalogue.scales).log_outcome.mean() if choices else math.nan
    elif choices:
        log_score = expect(player, choices).mean()
    else:
        usual = (catalogue.variances.usage * free) @ (catalogue.regression.weights + catalogue.average)
        log_score = expect(player, [bytes(fixed)])[0] + usual
    return Prospect(math.exp(log_score), picks * catalogue.roles / max(len(choices), 1), archetype, player.matches)


def check(
    player_ids: Sequence[str], teams: int, parties: Sequence[Sequence[str]], ratings: Mapping[str, float]
) -> None:
    if len(set(player_ids)) < len(player_ids):
        raise ValueError("a player is listed twice")
    if not 2 <= teams <= len(player_ids):
        raise ValueError(f"cannot make {teams} teams of {len(player_ids)} players: it takes two teams, with one each")
    partied = [player_id for party in parties for player_id in party]
    if strangers := sorted(set(partied) - set(player_ids)):
        raise ValueError(f"parties names {strangers[0]!r}, who is not among the players")
    if len(set(partied)) < len(partied):
        raise ValueError("a player is listed twice in parties")
    if unusable := [player_id for player_id, rating in ratings.items() if not 1e-9 < rating < 1e15]:
        raise ValueError(f"the rating of {unusable[0]!r} must be an expected score, above zero and under 1e15")


def lineup(
    catalogue: Catalogue,
    prospects: dict[str, Prospect],
    teams: int,
    parties: Sequence[Sequence[str]],
    ratings: Mapping[str, float],
) -> Lineup:
    rated = {id_: ratings[id_] for id_, each in prospects.items() if id_ in ratings and each.matches < FEWEST_MATCHES}
    score = np.array([rated.get(id_, each.score) for id_, each in prospects.items()], float)
    judged = bool(np.isfinite(score).any())
    score[np.isnan(score)] = np.nanmean(score) if judged else 1.0

    archetypes = catalogue.archetypes
    roles = np.array([each.roles for each in prospects.values()])
    kinds = np.array([each.archetype for each in prospects.values()])[:, None] == np.arange(len(archetypes.living))
    traits = np.column_stack([score / (score.sum() / teams) / _FAIR, roles[:, roles.any(axis=0)], kinds])
    leader = {player_id: party[0] for party in parties for player_id in party}
    party = np.unique([leader.get(player_id, player_id) for player_id in prospects], return_inverse=True)[1]
    side = _divide(np.eye(party.max() + 1)[party].T @ traits, np.bincount(party), teams)[party]

    def shown(points: float) -> float | None:
        return round(float(points), 2) if judged else None

    picks = [
        Pick(
            player_id,
            shown(points),
            catalogue.vocabulary.features[each.roles.argmax()].name if each.roles.any() else None,
            None if each.archetype is None else archetypes.ids[each.archetype],
            None if each.archetype is None else archetypes.living[each.archetype].name,
        )
        for (player_id, each), points in zip(prospects.items(), score, strict=True)
    ]
    totals = np.bincount(side, score)
    sides = [Team([picks[j] for j in np.flatnonzero(side == t)], shown(totals[t])) for t in range(teams)]
    return Lineup(sides, round(float(np.ptp(totals) / totals.mean()), 4), _warnings(catalogue, prospects, ratings))


def _warnings(catalogue: Catalogue, prospects: dict[str, Prospect], ratings: Mapping[str, float]) -> list[str]:
    warnings = []
    if catalogue.results < _ENOUGH_RESULTS:
        warnings.append(
            f"Too few results to judge by: the model has taken in {catalogue.results}, and needs about "
            f"{_ENOUGH_RESULTS}. Give `ratings` meanwhile."
        )
    if new := [id_ for id_, each in prospects.items() if each.matches < FEWEST_MATCHES and id_ not in ratings]:
        warnings.append(
            f"Too few results to judge {len(new)} of the {len(prospects)} players by, such as {new[0]!r}: with under "
            f"{FEWEST_MATCHES} matches they count as nearly average. Give them `ratings`."
        )
    if absent := [player_id for player_id in ratings if player_id not in prospects]:
        warnings.append(f"`ratings` names {absent[0]!r}, who is not among the players.")
    return warnings


def _divide(traits: Floats, sizes: Ints, teams: int) -> Ints:
    """Each party's team, where a lone player is a party of one.

    All the aims are one: to minimise the summed squares of the teams' totals of `traits`.
    """
    rng = np.random.default_rng(0)
    packings = (side for _ in range(_TRIES) if (side := _packed(sizes, teams, rng)) is not None)
    starts = list(islice(packings, _STARTS if len(sizes) <= 64 else 1))
    if not starts:
        listed = ", ".join(map(str, sorted(sizes[sizes > 1], reverse=True)))
        raise ValueError(
            f"cannot make {teams} even teams of {sizes.sum()} players and keep parties of {listed} together"
        )
    return min((_improved(side, traits, sizes, teams) for side in starts), key=lambda found: found[0])[1]


def _packed(sizes: Ints, teams: int, rng: np.random.Generator) -> Ints | None:
    """Teams whose sizes differ by one at most, filled at random from the largest party down, if that works out."""
    room, side = np.bincount(np.arange(sizes.sum()) % teams), np.zeros(len(sizes), np.int64)
    for party in np.lexsort((rng.random(len(sizes)), -sizes)):
        fitting = np.flatnonzero(room >= sizes[party])
        # A remainder that only lone players can fill is avoided where it can be, since there may be none.
        tidy = fitting[room[fitting] - sizes[party] != 1]
        if not len(fitting):
            return None
        side[party] = rng.choice(tidy if len(tidy) and sizes.min() > 1 else fitting)
        room[side[party]] -= sizes[party]
    return side


def _improved(side: Ints, traits: Floats, sizes: Ints, teams: int) -> tuple[float, Ints]:
    """Make the best swap of two parties of one size until none helps."""
    likeness = traits @ traits.T
    distance = likeness.diagonal()[:, None] + likeness.diagonal() - 2 * likeness
    while True:
        totals = np.eye(teams)[side].T @ traits
        overlap = (totals @ traits.T)[side]  # [i, j]: the totals of i's team, dotted with j's traits
        drawn = overlap - overlap.diagonal()[:, None]
        change = np.where((side[:, None] == side) | (sizes[:, None] != sizes), 0, drawn + drawn.T + distance)
        i, j = np.unravel_index(change.argmin(), change.shape)
        if change[i, j] > -1e-6:
            return float((totals**2).sum()), side
        side[i], side[j] = side[j], side[i]
