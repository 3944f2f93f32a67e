"""Forecasts of the winner, each made before any result of its match is learned, beside OpenSkill and past win rates."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import Annotated

import typer
from sklearn.metrics import brier_score_loss, roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.publishing import publish
from squadsense_models.events.reader import Reader
from squadsense_models.styles import MatchResult, StyleModel
from squadsense_models.styles.config import read_won

Match = list[list[MatchResult]]
"""The results of each of its two teams."""

_SHRINKAGE = 10  # matches, half of them won
_CWL_COLUMNS = [("player_id", "player"), ("ts", "end time"), ("score", "player score")]
_CWL_COLUMNS += [("roles", "fave weapon"), ("roles", "fave specialist")]


def read_real(file: Path) -> list[MatchResult]:
    events = Reader(columns=_CWL_COLUMNS if file.name.startswith("cwl-champs") else []).read_file(file)
    return [event for _, event in events if isinstance(event, MatchResult)]


def group_matches(results: Sequence[MatchResult]) -> list[Match]:
    matches: dict[str, dict[object, list[MatchResult]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        matches[result.match_id][result.extras["team"]].append(result)
    return [list(teams.values()) for teams in matches.values()]


def forecast_ours(matches: Sequence[Match]) -> Iterator[float]:
    """Yield the first team's chance in each match. The real teams are given as parties, to keep them."""
    model = StyleModel()
    for first, second in matches:
        parties = [[result.player_id for result in team] for team in (first, second)]
        teams = model.balance(parties[0] + parties[1], parties=parties).teams
        yield next(team.win_probability for team in teams if team.players[0].player_id in parties[0])
        list(model.learn_each(first + second))


def forecast_openskill(matches: Sequence[Match]) -> Iterator[float]:
    """Plackett-Luce, at its defaults. Unlike the others, it learns from both teams of a match at once."""
    from openskill.models import PlackettLuce, PlackettLuceRating

    model = PlackettLuce()
    ratings = defaultdict[str, PlackettLuceRating](model.rating)
    for match in matches:
        teams = [[ratings[result.player_id] for result in team] for team in match]
        yield model.predict_win(teams)[0]
        for team, rated in zip(match, model.rate(teams, ranks=[not read_won(t[0]) for t in match]), strict=True):
            ratings.update(zip((result.player_id for result in team), rated, strict=True))


def forecast_win_rates(matches: Sequence[Match]) -> Iterator[float]:
    """A half, plus the lead in the teams' mean past win rates, each shrunk towards a half."""
    played, won = Counter[str](), Counter[str]()
    for match in matches:
        first, second = (
            mean((won[r.player_id] + _SHRINKAGE / 2) / (played[r.player_id] + _SHRINKAGE) for r in team)
            for team in match
        )
        yield min(max(0.5 + first - second, 0), 1)
        played.update(result.player_id for team in match for result in team)
        won.update(result.player_id for team in match for result in team if read_won(result))


PEERS = {"openskill": forecast_openskill, "past_win_rates": forecast_win_rates}


def score_forecasts(matches: Sequence[Match], forecasts: Iterator[float]) -> dict[str, float]:
    chances, truth = list(forecasts), [read_won(first[0]) for first, _ in matches]
    return {"auc": roc_auc_score(truth, chances), "brier": brier_score_loss(truth, chances)}


def measure(file: Path) -> dict[str, object]:
    matches, methods = group_matches(read_real(file)), {"squadsense": forecast_ours} | PEERS
    return {"matches": len(matches)} | {name: score_forecasts(matches, each(matches)) for name, each in methods.items()}


def main(files: Annotated[list[Path], typer.Argument(help="Results with `team` and `won`.")]) -> None:
    with threadpool_limits(1):
        publish("styles-winning", {file.name: measure(file) for file in files})


if __name__ == "__main__":
    typer.run(main)
