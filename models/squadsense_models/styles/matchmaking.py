"""Teams with even chances of winning, with parties kept together and with roles and archetypes spread over them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.config import suggest
from squadsense_models.styles.features import Floats, Ints, decode_rows, split_rows
from squadsense_models.styles.forecast import Assessment, Match, forecast_matches
from squadsense_models.styles.player import MIN_MATCHES, Player
from squadsense_models.styles.regression import DiagonalFilter

_RECENT_MATCHES = 12  # that show what a player will pick
_TOLERANCE = 0.06  # in log odds: teams this far from the mean are as bad as one doubled role or archetype
_TEAM_WORTH = 2.0  # in log odds, shared among a team's players by their expected scores if nothing better is known
_ENOUGH_RESULTS = 500
_STARTS, _PACKING_TRIES = 16, 200


@dataclass(frozen=True)
class Pick:
    player_id: str
    expected_score: float | None
    """None if there is nothing at all to go by: no results and no ratings."""
    role: str | None
    """The one that they have played most of late."""
    archetype_id: str | None
    archetype_name: str | None


@dataclass(frozen=True)
class Team:
    players: list[Pick]
    expected_score: float | None
    """The sum of the players'."""
    win_probability: float


@dataclass(frozen=True)
class Lineup:
    """Teams that `StyleModel.balance` has made.

    Attributes:
        teams: Each has a `win_probability`, an `expected_score` and its `players`, each with a `player_id`, an
            `expected_score`, their usual `role` and their archetype.
        gap: The highest expected score of a team less the lowest, as a share of the mean.
        warnings: Reasons not to trust the teams, such as too few results.

    >>> from squadsense_models.styles import StyleModel, simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=40, results=2000, styles=2).results)
    >>> lineup = model.balance([f"p{n}" for n in range(8)], mode="rush", parties=[["p0", "p1"]])
    >>> [len(team.players) for team in lineup.teams], lineup.gap < 0.2
    ([4, 4], True)
    """

    teams: list[Team]
    gap: float
    warnings: list[str]


@dataclass(frozen=True)
class Request:
    """The arguments of `StyleModel.balance`. `venue` has the mode and the map, by kind."""

    player_ids: Sequence[str]
    venue: dict[str, str]
    teams: int
    parties: Sequence[Sequence[str]]
    ratings: Mapping[str, float]
    skill: Mapping[str, float]
    skill_scale: float

    def __post_init__(self) -> None:
        players = len(self.player_ids)
        if len(set(self.player_ids)) < players:
            raise ValueError("a player is listed twice")
        if not 2 <= self.teams <= players:
            raise ValueError(f"cannot make {self.teams} teams of {players} players: it takes two teams, with one each")
        partied = [player_id for party in self.parties for player_id in party]
        if strangers := sorted(set(partied) - set(self.player_ids)):
            raise ValueError(f"parties names {strangers[0]!r}, who is not among the players")
        if len(set(partied)) < len(partied):
            raise ValueError("a player is listed twice in parties")
        if unusable := [player_id for player_id, rating in self.ratings.items() if not 1e-9 < rating < 1e15]:
            raise ValueError(f"the rating of {unusable[0]!r} must be an expected score, above zero and under 1e15")
        if not (all(abs(skill) < 1e15 for skill in self.skill.values()) and 1e-9 < self.skill_scale < 1e15):
            raise ValueError("each skill must be a number under 1e15, and skill_scale must also be above zero")


def _rate_player(
    catalogue: Catalogue, kalman: DiagonalFilter, player: Player, venue: dict[str, str]
) -> tuple[float, Floats, Assessment]:
    """Forecast a player at a venue (a mode and a map), if they pick as they lately have, or else as everyone does.

    Returns their score, or NaN if it cannot be judged; how often (F,) they take each role; and their assessment.
    """
    vocabulary = catalogue.vocabulary
    kinds = np.array([feature.kind for feature in vocabulary.features])
    free = ~np.isin(kinds, list(venue)) & (np.arange(len(kinds)) >= vocabulary.first_indicator)
    fixed = vocabulary.indicators(list(venue.items()))
    picks, choices = np.zeros(len(kinds)), []
    for _, numbers, indicators in list(split_rows(player.window, vocabulary.first_indicator))[-_RECENT_MATCHES:]:
        picked = [f for f in indicators if f < len(free) and free[f]]
        picks[picked] += 1
        choices.append(numbers + bytes(sorted(picked + fixed)))

    matches = [Match(player, row) for row in choices or [bytes(fixed)]]
    assessments = [forecast.assessment for forecast in forecast_matches(catalogue, kalman, matches)]
    log_score = float(np.mean([each.expected_log_score for each in assessments]))
    if not catalogue.results:  # there is no global fit yet, so only their own scores can say anything
        log_score = decode_rows(player.window, catalogue.scales).log_outcome.mean() if choices else math.nan
    elif not choices:
        log_score += float((catalogue.variances.usage * free) @ (catalogue.regression.weights + catalogue.average))
    return math.exp(log_score), picks * catalogue.roles / len(assessments), assessments[0]


def make_lineup(catalogue: Catalogue, kalman: DiagonalFilter, players: list[Player], request: Request) -> Lineup:
    rated = [_rate_player(catalogue, kalman, player, request.venue) for player in players]
    scores, shares, assessments = zip(*rated, strict=True)
    ids, teams, forecast, roles = request.player_ids, request.teams, np.array(scores), np.array(shares)
    rating = np.array([request.ratings.get(id_, np.nan) for id_ in ids])
    score = np.where(np.isfinite(rating) & [player.matches < MIN_MATCHES for player in players], rating, forecast)
    judged = bool(np.isfinite(score).any())
    score[np.isnan(score)] = np.nanmean(score) if judged else 1.0
    strength, tolerance = _judge_strengths(catalogue, players, score, np.nan_to_num(np.log(score / forecast)), request)

    kinds = [[each.archetype_id == id_ for id_ in catalogue.archetypes.keys.ids] for each in assessments]
    traits = np.column_stack([strength / tolerance, roles[:, roles.any(axis=0)], kinds])
    leader = {player_id: party[0] for party in request.parties for player_id in party}
    party = np.unique([leader.get(player_id, player_id) for player_id in ids], return_inverse=True)[1]
    team_of = _assign_teams(np.eye(party.max() + 1)[party].T @ traits, np.bincount(party), teams)[party]

    def rounded(points: float) -> float | None:
        return round(float(points), 2) if judged else None

    usual = [catalogue.vocabulary.features[own.argmax()].name if own.any() else None for own in roles]
    picks = [
        Pick(ids[j], rounded(score[j]), usual[j], each.archetype_id, each.archetype_name)
        for j, each in enumerate(assessments)
    ]
    totals, log_odds = np.bincount(team_of, score), np.bincount(team_of, strength)
    chances = np.exp(log_odds - np.logaddexp.reduce(log_odds)).round(4).tolist()
    made = [
        Team([picks[j] for j in np.flatnonzero(team_of == t)], rounded(totals[t]), chances[t]) for t in range(teams)
    ]
    return Lineup(made, round(float(np.ptp(totals) / totals.mean()), 4), list(_warn(catalogue, players, request)))


def _judge_strengths(
    catalogue: Catalogue, players: list[Player], score: Floats, score_leads: Floats, request: Request
) -> tuple[Floats, float]:
    """Return (J,) what each player adds to their team's log odds of winning, and the tolerance to balance that to."""
    team_size = len(players) / request.teams
    skill = np.array([request.skill.get(id_, np.nan) for id_ in request.player_ids])
    if np.isfinite(skill).any():
        edges = np.nan_to_num(skill - np.nanmean(skill)) * math.log(10) / request.skill_scale / team_size
        # The tolerance follows the spread, so that skill decides the balance whatever its scale.
        return _TEAM_WORTH / team_size + edges, max(edges.std() / 20, 1e-5) if edges.any() else _TOLERANCE
    if any(any(player.outcomes) for player in players):
        edges = catalogue.wins.strengths(players, catalogue.scales, score_leads)
        return _TEAM_WORTH / team_size + edges - edges.mean(), _TOLERANCE
    return _TEAM_WORTH / team_size * score / score.mean(), _TOLERANCE


def _warn(catalogue: Catalogue, players: list[Player], request: Request) -> Iterator[str]:
    ids, vocabulary = request.player_ids, catalogue.vocabulary
    for kind, name in request.venue.items():
        if (kind, name) not in vocabulary.columns and catalogue.results:
            hint = suggest(name, (known for of, known in vocabulary.features if of == kind))
            yield f"The {kind} `{name}` is not among those that the model has a weight for.{hint}"
    for field, given in (("ratings", request.ratings), ("skill", request.skill)):
        if absent := [id_ for id_ in given if id_ not in ids]:
            yield f"`{field}` names {absent[0]!r}, who is not among the players."
    if request.skill.keys() & ids:
        if unrated := [id_ for id_ in ids if id_ not in request.skill]:
            yield f"`skill` leaves out {len(unrated)} of the players, such as {unrated[0]!r}. They count as average."
        return
    if catalogue.results < _ENOUGH_RESULTS:
        yield (
            f"Too few results to judge by: the model has taken in {catalogue.results}, and needs about "
            f"{_ENOUGH_RESULTS}. Give `skill` or `ratings` meanwhile."
        )
    if new := [
        id_ for id_, p in zip(ids, players, strict=True) if p.matches < MIN_MATCHES and id_ not in request.ratings
    ]:
        yield (
            f"Too few results to judge {len(new)} of the {len(ids)} players by, such as {new[0]!r}: with under "
            f"{MIN_MATCHES} matches they count as nearly average. Give them `ratings`."
        )


def _assign_teams(traits: Floats, sizes: Ints, teams: int) -> Ints:
    """Return each party's team, where a lone player is a party of one.

    Even chances, roles and archetypes come to one aim: to minimise the summed squares of the teams' totals of `traits`.
    """
    rng = np.random.default_rng(0)
    packings = (team_of for _ in range(_PACKING_TRIES) if (team_of := _pack_parties(sizes, teams, rng)) is not None)
    starts = list(islice(packings, _STARTS if len(sizes) <= 64 else 1))
    if not starts:
        listed = ", ".join(map(str, sorted(sizes[sizes > 1], reverse=True)))
        raise ValueError(
            f"cannot make {teams} even teams of {sizes.sum()} players and keep parties of {listed} together"
        )
    return min((_improve_by_swaps(team_of, traits, sizes, teams) for team_of in starts), key=lambda found: found[0])[1]


def _pack_parties(sizes: Ints, teams: int, rng: np.random.Generator) -> Ints | None:
    """Fill even teams at random, from the largest party down. Returns None if the parties did not fit."""
    room, team_of = np.bincount(np.arange(sizes.sum()) % teams), np.zeros(len(sizes), np.int64)
    for party in np.lexsort((rng.random(len(sizes)), -sizes)):
        fitting = np.flatnonzero(room >= sizes[party])
        # A remainder that only lone players can fill is avoided where it can be, since there may be none.
        tidy = fitting[room[fitting] - sizes[party] != 1]
        if not len(fitting):
            return None
        team_of[party] = rng.choice(tidy if len(tidy) and sizes.min() > 1 else fitting)
        room[team_of[party]] -= sizes[party]
    return team_of


def _improve_by_swaps(team_of: Ints, traits: Floats, sizes: Ints, teams: int) -> tuple[float, Ints]:
    """Make the best swap of two parties of one size until none helps. Returns the cost and the teams."""
    products = traits @ traits.T
    distance = products.diagonal()[:, None] + products.diagonal() - 2 * products
    while True:
        totals = np.eye(teams)[team_of].T @ traits
        overlap = (totals @ traits.T)[team_of]  # [i, j]: the totals of i's team, dotted with j's traits
        drawn = overlap - overlap.diagonal()[:, None]
        change = np.where((team_of[:, None] == team_of) | (sizes[:, None] != sizes), 0, drawn + drawn.T + distance)
        i, j = np.unravel_index(change.argmin(), change.shape)
        if change[i, j] > -1e-6 - 1e-12 * products.max():
            return float((totals**2).sum()), team_of
        team_of[i], team_of[j] = team_of[j], team_of[i]
