"""Seeded random draws, in the terms that the simulators use."""

import cmath
import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.complex128]
T = TypeVar("T")


class Chance(np.random.Generator):
    """A numpy generator with a few more distributions."""

    def __init__(self, *seed: int) -> None:
        super().__init__(np.random.PCG64(seed))

    def happens(self, probability: float) -> bool:
        return self.random() < probability

    def between(self, low: float, high: float) -> float:
        """Log-uniform, for a quantity whose order of magnitude is in doubt."""
        return low * math.exp(self.random() * math.log(high / low))

    def one_of(self, options: Sequence[T]) -> T:
        return options[int(self.random() * len(options))]

    def direction(self) -> complex:
        return cmath.exp(2j * math.pi * self.random())

    def blob(self, count: int) -> Points:
        """Gaussian, with a standard deviation of 1 along each axis."""
        return self.standard_normal(2 * count).view(np.complex128)

    def disc(self, count: int) -> Points:
        """Uniform within the unit circle."""
        points: Points = np.sqrt(self.random(count)) * np.exp(2j * np.pi * self.random(count))
        return points
