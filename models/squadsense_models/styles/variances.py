"""The variances that the model estimates for itself."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from squadsense_models.styles.arrays import Floats, widened, without
from squadsense_models.styles.quirks import FORM_SPANS
from squadsense_models.styles.vocabulary import Vocabulary

# First guesses, which the data soon outweighs. All but the noise are shares of the noise.
_NOISE = 0.5
_OWN = 0.01
_FORM = 0.001
_CENTRE = 0.06
_CENTRE_LEVEL = 0.5

_LEAST_OWN = 0.001  # an estimate of zero only means that the quirks are too small to measure
_LEAST_NOISE = 1e-4
_MOST_CENTRE = 0.08  # with heavy tails, a few experts' quirks would otherwise free every weight of every style
_NOISE_MEMORY = 20_000  # results
_FORM_MEMORY = 0.95  # from batch to batch: a player who comes back brings new evidence of form


@dataclass(frozen=True)
class Variances:
    """Each array holds weighted sums of estimates in its first row, and the sums of their weights in its second."""

    noise_sums: Floats
    """(2, F) for the results that have each feature."""
    own_sums: Floats
    """(2, kinds) for a player's own weights round their style's."""
    centre_sums: Floats
    """(2, kinds) for the styles' weights round zero."""
    form_sums: Floats = field(default_factory=lambda: np.zeros((2, len(FORM_SPANS))))
    """(2, spans) for a player's form."""

    @classmethod
    def start(cls, vocabulary: Vocabulary) -> Self:
        kinds = len(vocabulary.kinds)
        return cls(np.zeros((2, len(vocabulary))), np.zeros((2, kinds)), np.zeros((2, kinds)))

    def widened(self, features: int) -> Self:
        return replace(self, noise_sums=widened(self.noise_sums, features))

    def without(self, f: int) -> Self:
        return replace(self, noise_sums=without(self.noise_sums, f))

    @property
    def noise(self) -> float:
        total, weight = self.noise_sums[:, 0]
        return max(float(total / weight), _LEAST_NOISE) if weight else _NOISE

    @property
    def usage(self) -> Floats:
        """(F,) the share of recent results that have each feature."""
        return np.asarray(self.noise_sums[1] / max(self.noise_sums[1, 0], 1e-9))

    def noise_factors(self, vocabulary: Vocabulary) -> Floats:
        """(F,) the noise, then the factor by which each mode is noisier: a short round scatters more than a long."""
        by_feature = _shrunk(self.noise_sums, self.noise, 50) / self.noise
        factors = np.where(vocabulary.kind_of == vocabulary.kinds.index("mode"), by_feature.clip(0.05, 20), 1.0)
        factors[0] = self.noise
        return factors

    def own(self, vocabulary: Vocabulary) -> Floats:
        """(Q,) of a player's quirks, with none for the intercept, since each style has its own variance of levels."""
        noise = self.noise
        own = _shrunk(self.own_sums, _OWN * noise, 1 / (0.05 * noise) ** 2).clip(_LEAST_OWN * noise, 4 * noise)
        form = _shrunk(self.form_sums, _FORM * noise, 1 / (0.02 * noise) ** 2).clip(_FORM * noise, noise)
        own[0] = 0
        return np.append(own[vocabulary.kind_of], form)

    def centre(self, vocabulary: Vocabulary) -> Floats:
        """(F,) the Dirichlet process's base distribution is N(0, diag of this)."""
        guess = np.full(len(vocabulary.kinds), _CENTRE * self.noise)
        guess[0] = _CENTRE_LEVEL * self.noise
        by_kind = _shrunk(self.centre_sums, guess, 8)
        by_kind[1:] = by_kind[1:].clip(max=_MOST_CENTRE)
        return by_kind[vocabulary.kind_of]

    def with_noise(self, present: Floats, estimates: Floats) -> Self:
        """After results that have the features `present` (M, F), each of which gives an estimate (M,)."""
        # While there is little data the old estimates, made with a worse model, go faster.
        kept = np.exp(-len(estimates) / min(2 * self.noise_sums[1, 0] + 1, _NOISE_MEMORY)) ** 2
        return replace(self, noise_sums=kept * self.noise_sums + np.array([estimates @ present, present.sum(axis=0)]))

    def with_own(self, vocabulary: Vocabulary, pull: Floats, expected: Floats, kept: float) -> Self:
        """One step of Fisher scoring, from players' gradients (J, Q) and the variances expected of them."""
        weight = (expected**2).sum(axis=0)
        total = self.own(vocabulary) * weight + (np.minimum(pull**2, 25 * expected) - expected).sum(axis=0)
        features, form = np.split(np.array([total, weight]), [len(vocabulary)], axis=1)
        by_kind = np.array([vocabulary.sum_by_kind(sums) for sums in features])
        return replace(self, own_sums=kept * self.own_sums + by_kind, form_sums=_FORM_MEMORY * self.form_sums + form)

    def with_own_scaled(self, kind: int, factor: float) -> Self:
        sums = self.own_sums.copy()
        sums[0, kind] *= factor
        return replace(self, own_sums=sums)

    def with_centres(self, vocabulary: Vocabulary, centres: Floats, information: Floats) -> Self:
        """MacKay's update, from centres (K, F) and the precision (K, F) that their members give each weight."""
        prior = self.centre(vocabulary)
        # The global fit takes up the mean of the centres, and with it one style's worth of freedom.
        determined = (1 - 1 / (1 + prior * information)).sum(axis=0) * (1 - 1 / len(centres))
        squares = (centres**2).sum(axis=0) * (len(centres) > 1)
        return replace(
            self, centre_sums=np.array([vocabulary.sum_by_kind(squares), vocabulary.sum_by_kind(determined)])
        )


def _shrunk(sums: Floats, guess: Floats | float, weight: float) -> Floats:
    return np.asarray((sums[0] + weight * guess) / (sums[1] + weight))
