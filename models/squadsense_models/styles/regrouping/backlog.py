"""The results that no reassignment has seen yet, gathered from the records of the players who played them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.catalogue import MEMORY, Catalogue, Errors
from squadsense_models.styles.player import NOTE, Player
from squadsense_models.styles.regression import OUTLIER, Tracker, retrace
from squadsense_models.styles.rows import STEP, Scales, design, read_rows, unit_of

_RECORD_MEMORY = 10_000  # results


@dataclass(frozen=True)
class Backlog:
    rows: bytes
    turn: Ints
    """(M,) the order in which the results came."""
    target: Floats
    error: Floats
    surprise: Floats
    length: Floats
    tickets: list[int]
    """Of choices that are waiting for a column."""
    players: int

    @classmethod
    def of(cls, players: Sequence[Player]) -> Self:
        notes = np.frombuffer(b"".join([player.notes for player in players]), NOTE)
        rows = b"".join([player.fresh_rows for player in players])
        target, error, surprise = (notes[name] * STEP for name in ("target", "error", "surprise"))
        turn, length = notes["turn"].astype(np.int64), notes["length"].astype(float)
        return cls(rows, turn, target, error, surprise, length, notes["waiting"][turn.argsort()].tolist(), len(players))

    def __len__(self) -> int:
        return len(self.turn)

    def tracker(self, catalogue: Catalogue) -> Tracker:
        """The global fit as it stands after these results."""
        tracker = catalogue.regression.tracker()
        if len(self):
            retrace(tracker, read_rows(self.rows, catalogue.scales), self.target, np.argsort(self.turn, kind="stable"))
        return tracker

    def folded_into(self, catalogue: Catalogue) -> Catalogue:
        """The catalogue with these results in its global fit, its noise, its counts and its record."""
        catalogue = self._rescaled(catalogue)
        rows = read_rows(self.rows, catalogue.scales)
        x = design(rows, len(catalogue.vocabulary))
        noise = np.minimum(self.surprise**2, OUTLIER**2) * rows.noise
        variances = catalogue.variances.with_noise((x != 0).astype(float), noise)

        # The stored residual is clipped, so the model's error is too, or an outlier would count against it alone.
        error = self.error * OUTLIER / np.maximum(abs(self.surprise), OUTLIER)
        old, kept = catalogue.record, float(np.exp(-len(self) / min(_RECORD_MEMORY, catalogue.results / 2 + 1)))
        record = Errors(
            kept * old.results + len(self),
            kept * old.model_squares + float(error @ error),
            kept * old.baseline_squares + float(rows.residual @ rows.residual),
        )
        noise = rows.noise * variances.noise / catalogue.variances.noise
        regression = catalogue.regression.updated(x, self.target, noise)
        modes = (x * catalogue.vocabulary.named("mode")).argmax(axis=1)
        misses = (self.target - x @ regression.weights).clip(-OUTLIER * noise**0.5, OUTLIER * noise**0.5)
        return replace(
            catalogue,
            vocabulary=catalogue.vocabulary.counted((x != 0).sum(axis=0), self.tickets, np.exp(-len(self) / MEMORY)),
            regression=regression,
            lengths=catalogue.lengths.updated(self.length, modes, misses, noise),
            variances=variances,
            record=record,
        )

    def _rescaled(self, catalogue: Catalogue) -> Catalogue:
        """Measure a number afresh if it has left its range, as ranks do after a launch, and relearn its weights."""
        count = len(catalogue.origin)
        raw = read_rows(self.rows, Scales(np.zeros(count), np.ones(count), catalogue.scales.noise, np.inf))
        representative = self.players >= min(30, sum(style.pool.mass for style in catalogue.styles) / 2)
        for f in range(1, count):
            origin, spread = unit_of(raw.value[raw.column == f].astype(float))
            gain = catalogue.gain[f]
            in_range = 1 / 3 < spread * gain < 2.5 and abs(origin - catalogue.origin[f]) * gain < 1.5
            if spread > 1e-38 and not in_range and (representative or not gain):
                catalogue = _with_unit(catalogue, f, origin, spread)
        return catalogue


def _with_unit(catalogue: Catalogue, f: int, origin: float, spread: float) -> Catalogue:
    origins, gains = catalogue.origin.copy(), catalogue.gain.copy()
    origins[f], gains[f] = origin, 1 / spread
    catalogue = catalogue.without_column(f)
    # The intercept was measured from the old origin.
    return replace(catalogue, origin=origins, gain=gains, regression=catalogue.regression.doubting_intercept())
