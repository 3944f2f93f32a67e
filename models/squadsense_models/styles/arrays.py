"""The array types of this package, and how an array follows the vocabulary.

Shapes in docstrings use F for features, Q for a player's quirks, K for styles or archetypes, H for habits, J for
players and M for results.
"""

from typing import Any, TypeAlias

import numpy as np

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Float32s: TypeAlias = np.ndarray[Any, np.dtype[np.float32]]
Ints: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
UInt8s: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]
Flags: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]


def widened(values: Floats, features: int) -> Floats:
    """(..., F) with zeros for the new features."""
    return np.concatenate([values, np.zeros((*values.shape[:-1], features - values.shape[-1]))], axis=-1)


def without(values: Floats, f: int) -> Floats:
    """(..., F) with zero for feature f."""
    return np.ascontiguousarray(np.where(np.arange(values.shape[-1]) == f, 0.0, values))
