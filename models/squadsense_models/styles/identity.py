"""Keys that last: how a style or an archetype gets one, and where it leads once its owner has gone."""

from collections.abc import Container, Mapping, Sequence
from hashlib import blake2b

from squadsense_models.styles.standing import NO_KEY


def new_key(used: Container[int], results: int, ts: float) -> int:
    """A key that is not among those used, and that a model with another past is most unlikely to have."""
    key = NO_KEY
    while key == NO_KEY or key in used:
        key = int.from_bytes(blake2b(repr((key, results, float(ts))).encode(), digest_size=4).digest())
    return key


def places_of(keys: Sequence[int], successors: Mapping[int, int]) -> dict[int, int]:
    """Where among the living each key leads, for them and for those merged into them."""
    living = {key: k for k, key in enumerate(keys)}
    return living | {key: living[heir] for key, heir in successors.items() if heir != NO_KEY}


def succeeded(successors: Mapping[int, int], gone: int, heir: int) -> dict[int, int]:
    return {key: heir if old == gone else old for key, old in successors.items()} | {gone: heir}
