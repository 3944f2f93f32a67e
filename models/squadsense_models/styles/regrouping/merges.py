"""How a style ends: it merges when it explains less than it costs, and dies when its members have gone."""

from dataclasses import replace

import numpy as np

from squadsense_models.styles.catalogue import Catalogue, Style
from squadsense_models.styles.regrouping import lineage
from squadsense_models.styles.regrouping.cohort import Cohort
from squadsense_models.styles.regrouping.splitting import MOST_SWAY

_LEAST_MASS = 1.5
_UNLIKE = 4.0  # nats a member; a style this far from every other has no successor
_RENT = 0.4  # of Occam's factor; worth is measured as if out of sample, which has charged the rest already


def with_worth(styles: list[Style], cohort: Cohort, kept: list[float]) -> tuple[Style, ...]:
    """The styles with the cohort's players counted into their worth.

    Style k keeps `kept[k]` of its old worth, for those of its members who are not in the cohort. Without style k, a
    player keeps the pairs that leave k out, and the heir takes over its share of the prior.
    """
    present, apart = cohort.purely.sum(axis=0) + 0.1, 1 - np.eye(len(styles))
    without = ((cohort.beliefs.probability @ apart) * apart).sum(axis=1)  # (J, K)
    remains = cohort.purely.astype(np.float32)[:, None, :] * (present[:, None] / present).astype(
        np.float32
    )  # (J, K, K)
    remains += (without + np.exp(-MOST_SWAY)).astype(np.float32)[:, :, None]
    loss = -np.log(remains).sum(axis=0, dtype=float)

    def worth(k: int, heir: int) -> float:
        earlier = styles[k].worth
        return float(kept[k] * earlier.get(styles[heir].key, min(earlier.values(), default=0)) + loss[k, heir])

    return tuple(
        replace(style, worth={other.key: worth(k, heir) for heir, other in enumerate(styles) if heir != k})
        for k, style in enumerate(styles)
    )


def with_merges(catalogue: Catalogue, ts: float) -> Catalogue:
    """Without the style that is least worth keeping, if any is not. One at a time, since twins each look spare."""
    if len(catalogue.styles) == 1:
        return catalogue
    prior = catalogue.variances.centre(catalogue.vocabulary)
    margins = []
    for k, style in enumerate(catalogue.styles):
        if style.pool.mass < _LEAST_MASS:
            return lineage.retire(catalogue, k, None, ts)
        heir = min(style.worth, key=style.worth.__getitem__)
        margins.append((style.worth[heir] - _RENT * style.pool.cost(style.centre, prior), k, catalogue.places[heir]))
    margin, k, heir = min(margins)
    if margin >= 0:
        return catalogue
    spare = catalogue.styles[k]
    if min(spare.worth.values()) > _UNLIKE * spare.pool.mass:
        return lineage.retire(catalogue, k, None, ts)
    if spare.name and not catalogue.styles[heir].name:
        k, heir = heir, k
    return lineage.retire(catalogue, k, heir, ts)
