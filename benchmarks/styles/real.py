"""Real players, with default settings: forecasts beside the peers', and whether what is said of players holds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from sklearn.cluster import KMeans
from sklearn.feature_extraction import DictVectorizer
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from benchmarks.publishing import publish
from benchmarks.styles.peers import river_regression, tuned_ridge
from benchmarks.styles.scoring import rmse
from squadsense.events import read_events
from squadsense_models.styles import Assessment, MatchResult, StyleModel


class Run:
    """A model that has learned a file, the results that counted, and its events."""

    def __init__(self, file: Path) -> None:
        results, self.model = [event for event in read_events([file]) if isinstance(event, MatchResult)], StyleModel()
        pairs = zip(results, self.model.learn_many(results), strict=True)
        counted = [(result, event) for result, event in pairs if isinstance(event, Assessment)]
        self.results, self.events = [result for result, _ in counted], [event for _, event in counted]
        self.careers = defaultdict[str, list[MatchResult]](list)
        for result in self.results:
            self.careers[result.player_id].append(result)
        self.profiles = {player_id: self.model.profile(player_id) for player_id in self.careers}

    @property
    def rmse(self) -> float:
        return rmse(self.results, [event.expected_log_score for event in self.events])

    def most_style_changes(self) -> int:
        """Of any one player, by their events. Losing a style counts, and so does gaining one."""
        ids = defaultdict(list)
        for result, event in zip(self.results, self.events, strict=True):
            ids[result.player_id].append(event.style_id)
        return max(sum(old != new for old, new in pairwise(each)) for each in ids.values())

    def all_stars(self) -> float:
        return float(np.mean(["All-Star" in (profile.style_name or "") for profile in self.profiles.values()]))

    def true_to_name(self) -> float | None:
        """Of the members of a style or archetype whose name has choices in it, those who have played one."""
        choices = {choice for result in self.results for choice in _choices(result)}
        named = [
            (player_id, found)
            for player_id, profile in self.profiles.items()
            for name in (profile.style_name, profile.archetype_name)
            if (found := {choice for choice in choices if f" {choice}" in (name or "").casefold()})
        ]
        played = [any(found & _choices(result) for result in self.careers[player_id]) for player_id, found in named]
        return float(np.mean(played)) if played else None

    def positions(self) -> dict[str, float]:
        """Adjusted Rand indices against `true_position`, for players with ten matches."""
        careers = {player_id: career for player_id, career in self.careers.items() if len(career) >= 10}
        truth = [Counter(r.extras["true_position"] for r in career).most_common(1)[0][0] for career in careers.values()]
        return {
            "archetypes": adjusted_rand_score(truth, [str(self.profiles[id_].archetype_id) for id_ in careers]),
            "k_means_told_the_number": adjusted_rand_score(truth, _k_means(list(careers.values()), len(set(truth)))),
        }


def _choices(result: MatchResult) -> set[str]:
    return set(filter(None, (*result.roles, result.mode, result.map)))


def _k_means(careers: Sequence[list[MatchResult]], clusters: int) -> list[int]:
    """On the square roots of pick rates, once the season is over."""
    counts = [Counter(role for result in career for role in result.roles) for career in careers]
    picks = DictVectorizer(sparse=False).fit_transform(counts)
    points = np.sqrt(picks / picks.sum(axis=1, keepdims=True))
    return list(KMeans(clusters, n_init=10, random_state=0).fit_predict(points))


def measured(file: Path) -> dict[str, object]:
    run = Run(file)
    return {
        "results": len(run.results),
        "players": len(run.careers),
        "rmse": run.rmse,
        "ridge_rmse": tuned_ridge(run.results),
        "river_rmse": rmse(run.results, river_regression(run.results)),
        "styles": {style.name: style.size for style in run.model.styles()},
        "archetypes": {archetype.name: archetype.size for archetype in run.model.archetypes()},
        "true_to_name": run.true_to_name(),
        "all_stars": run.all_stars(),
        "most_style_changes": run.most_style_changes(),
    } | ({"positions": run.positions()} if "true_position" in run.results[0].extras else {})


def main(files: Annotated[list[Path], typer.Argument(help="Real results, such as cwl-bo4.jsonl.gz.")]) -> None:
    with threadpool_limits(1):
        publish("styles-real", {file.name: measured(file) for file in files})


if __name__ == "__main__":
    typer.run(main)
