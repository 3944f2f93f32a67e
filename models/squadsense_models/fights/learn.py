"""Fit the forecast to past matches, and score it. What happened next is the label."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

from squadsense_models.errors import ModelError
from squadsense_models.fights.forecast import INPUTS, WARN_AT, Contacts, Forecaster, Scale, make_inputs
from squadsense_models.fights.forecast import probability_of_kill as probability
from squadsense_models.fights.tracker import WITHIN_S, Fight, hash_squad
from squadsense_models.ticks import Floats, Indices

MIN_FIGHTS, MIN_MATCHES, FOLDS = 50, 2, 4
NEAR_M = 50
"""The plain rule warns when an enemy comes this near."""

MOST_ROWS = 100_000
"""The fit takes a sample of about this many rows at most."""

Moment = tuple[int, Scale, Contacts]
"""What a forecast saw, with its second."""


class Examples(NamedTuple):
    """A round's contacts between squads that were not fighting, in time order, and which side then killed first."""

    match_id: str
    fights: int
    """Those with a kill."""
    scales: list[Scale]
    moments: Indices
    """For each row, the index of its scale."""
    seconds: Indices
    pairs: Indices
    contacts: Contacts
    killed_first: NDArray[np.bool_]

    @classmethod
    def of(cls, match_id: str, moments: Sequence[Moment], fights: Sequence[Fight]) -> Self:
        """Label the contacts of some seconds by the fights that ended."""
        times, scales, parts = zip(*moments, strict=True)
        contacts, index = np.concatenate(parts), np.repeat(range(len(parts)), list(map(len, parts)))
        seconds, squads = np.array(times)[index], contacts["squad"].astype(np.int64)
        pairs = squads.min(axis=1) << 32 | squads.max(axis=1)
        first, quiet = np.zeros(squads.shape, np.bool_), np.ones(len(squads), np.bool_)
        for fight in reversed(fights):
            sides = [hash_squad(squad)[0] for squad in fight.pair]
            rows = np.flatnonzero(pairs == np.int64(min(sides)) << 32 | max(sides))
            quiet[rows[(fight.start_ts <= seconds[rows]) & (seconds[rows] < fight.ts)]] = False
            if fight.kill_ts is not None and fight.first_blood is not None:
                rows = rows[(seconds[rows] < fight.kill_ts) & (fight.kill_ts <= seconds[rows] + WITHIN_S)]
                first[rows] = squads[rows] == sides[fight.first_blood]
        deadly = sum(fight.kill_ts is not None for fight in fights)
        columns = index[quiet], seconds[quiet], pairs[quiet], contacts[quiet], first[quiet]
        return cls(match_id, deadly, list(scales), *columns)

    def units_m(self, model: Forecaster) -> Floats:
        return np.array([model.unit_m(scale) for scale in self.scales])[self.moments]

    def log_odds(self, model: Forecaster) -> Floats:
        return model.log_odds(self.contacts, self.units_m(model))

    def warnings(self, is_due: NDArray[np.bool_]) -> Indices:
        """Return the rows at which a warning would be sent, since a pair gets no second one for `WITHIN_S`."""
        rows, latest, sent = np.flatnonzero(is_due), dict[int, float](), []
        for row, pair, second in zip(rows, self.pairs[rows].tolist(), self.seconds[rows].tolist(), strict=True):
            if second >= latest.get(pair, -math.inf) + WITHIN_S:
                latest[pair] = second
                sent.append(row)
        return np.array(sent, np.int64)


def score(rounds: Sequence[Examples], log_odds: Sequence[Floats] | None = None) -> dict[str, float | None]:
    """Score a model's answers for each round, or with none, range alone. A figure that is undefined is None."""
    truths = [each.killed_first.any(axis=1) for each in rounds]
    ranks = list(map(probability, log_odds)) if log_odds else [-each.contacts["range_m"][:, 0] for each in rounds]
    sent = [each.warnings(rank >= (WARN_AT if log_odds else -NEAR_M)) for each, rank in zip(rounds, ranks, strict=True)]
    came_true, said = (np.concatenate(list(map(np.take, column, sent))) for column in (truths, ranks))
    truth, rank, fights = np.concatenate(truths), np.concatenate(ranks), sum(each.fights for each in rounds)
    is_mixed = 0 < truth.sum() < len(truth)
    return {
        "auc": float(roc_auc_score(truth, rank)) if is_mixed else None,
        "average_precision": float(average_precision_score(truth, rank)) if is_mixed else None,
        "brier": float(np.mean((rank - truth) ** 2)) if log_odds and len(truth) else None,
        "warnings": len(said),
        "stated": float(said.mean()) if log_odds and len(said) else None,
        "came_true": float(came_true.mean()) if len(said) else None,
        "fights_foretold": float(came_true.sum() / fights) if fights else None,
        "f1": float(2 * came_true.sum() / (len(said) + fights)) if fights else None,
    }


def fit(rounds: Sequence[Examples]) -> Forecaster:
    """Fit the weights, and then move the bias until the warnings come true as often as they say."""
    kills, log_ranges, walkers, walked_m = np.sum([each.scales[-1] for each in rounds], axis=0).tolist()
    model = Forecaster(math.exp(log_ranges / max(kills, 1)), (walked_m + 1) / (walkers + 1), 0.0, [0.0] * INPUTS)
    step = sum(len(each.pairs) for each in rounds) // MOST_ROWS + 1
    inputs = np.concatenate([make_inputs(e.contacts[::step].copy(), e.units_m(model)[::step].copy()) for e in rounds])
    inputs, truth = inputs.reshape(-1, INPUTS), np.concatenate([each.killed_first[::step].ravel() for each in rounds])
    if not truth.any():
        raise ModelError("Too few of the matches have a kill between squads that were seen apart in the minute before.")
    scaler = StandardScaler().fit(inputs)
    regression = LogisticRegression(C=0.01, solver="newton-cholesky").fit(scaler.transform(inputs), truth)
    weights = regression.coef_[0] / scaler.scale_
    model = replace(model, bias=float(regression.intercept_[0] - weights @ scaler.mean_), weights=weights.tolist())
    log_odds = [each.log_odds(model) for each in rounds]

    def surprise(shift: float) -> float:
        """The first moment at which a pair passes the threshold is no typical one, so rows alone would mislead."""
        excess = 0.0
        for each, stated in zip(rounds, (probability(odds + shift) for odds in log_odds), strict=True):
            sent = each.warnings(stated >= WARN_AT)
            excess += each.killed_first[sent].sum() - stated[sent].sum()
        return excess

    shift = next((each for each in np.arange(1, -1, -0.05).tolist() if surprise(each) >= 0), 0.0)
    facts = {"matches": len({each.match_id for each in rounds}), "fights": sum(each.fights for each in rounds)}
    return replace(model, bias=model.bias + shift, learned_from=facts)


def cross_validate(rounds: Sequence[Examples]) -> list[Floats]:
    """Return each round's log odds by a model that has not seen its match. Raise ModelError with too few fights."""
    fights, matches = sum(each.fights for each in rounds), {each.match_id for each in rounds if each.fights}
    if fights < MIN_FIGHTS or len(matches) < MIN_MATCHES:
        raise ModelError(
            f"Learning needs {MIN_FIGHTS} fights with a kill, from {MIN_MATCHES} matches or more. "
            f"These have {fights}, from {len(matches)}. Record more, with each tick's `team` and the kills."
        )
    largest_first = dict.fromkeys(each.match_id for each in sorted(rounds, key=lambda each: -each.fights))
    folds = {match_id: n % FOLDS for n, match_id in enumerate(largest_first)}
    models = {fold: fit([each for each in rounds if folds[each.match_id] != fold]) for fold in set(folds.values())}
    return [each.log_odds(models[folds[each.match_id]]) for each in rounds]
