"""The paper's cluster refinement, for the players who have played since it last ran and nobody else."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.catalogue import MEMORY, Catalogue, Style
from squadsense_models.styles.player import DRAWS_KEPT, NO_STYLE, Player
from squadsense_models.styles.pool import Pool
from squadsense_models.styles.regrouping import lineage
from squadsense_models.styles.regrouping.backlog import Backlog
from squadsense_models.styles.regrouping.batch import Batch
from squadsense_models.styles.regrouping.births import with_births
from squadsense_models.styles.regrouping.merges import with_merges, with_worth
from squadsense_models.styles.standing import has_style, sticky_and_hybrid
from squadsense_models.styles.variances import Variances
from squadsense_models.styles.verdicts import memberships


def reassign(catalogue: Catalogue, players: Sequence[Player], seed: int, ts: float) -> Catalogue:
    """The next catalogue. The players, who must all be pending, are updated in place."""
    backlog = Backlog.of(players)
    catalogue = _faded(backlog.folded_into(catalogue), len(backlog))
    catalogue, parents = regroup(catalogue, players, seed, ts)
    return replace(lineage.christen(catalogue, ts, parents), revision=catalogue.revision + 1)


def regroup(catalogue: Catalogue, players: Sequence[Player], seed: int, ts: float) -> tuple[Catalogue, dict[int, int]]:
    """One sampling pass, with its births and merges. Returns the catalogue and each unnamed newborn's parent."""
    rng = np.random.default_rng([seed, catalogue.reassignments])
    batch, parents = with_births(Batch.of(catalogue if catalogue.styles else _founded(catalogue, ts), players), rng, ts)
    latest = np.array([batch.catalogue.places.get(player.latest_draw, -1) for player in players])
    drawn, partner = _draw(batch.verdicts.probability, latest, rng)
    pooled = np.where(drawn == partner, drawn, -1)
    catalogue = _repooled(batch, players, pooled)
    catalogue = _recorded(catalogue, players, memberships(batch.verdicts.probability), drawn, pooled)
    return replace(with_merges(catalogue, ts), reassignments=catalogue.reassignments + 1, ts=ts), parents


def _faded(catalogue: Catalogue, results: int) -> Catalogue:
    kept = float(np.exp(-results / MEMORY))
    styles = tuple(
        replace(style, pool=style.pool * kept, worth={key: kept * nats for key, nats in style.worth.items()})
        for style in catalogue.styles
    )
    return replace(catalogue, styles=styles, results=catalogue.results + results)


def _founded(catalogue: Catalogue, ts: float) -> Catalogue:
    features, level_variance = len(catalogue.vocabulary), float(catalogue.mixture.level_variance[0])
    first = Style(lineage.new_key(catalogue, ts), np.zeros(features), level_variance, Pool.empty(features), 1.0)
    return replace(catalogue, styles=(first,))


def _draw(probability: Floats, latest: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Sample a pair of styles for each player. They are the same unless the player is a blend.

    A blend's two styles take turns at coming first, so that ten draws are enough to show both.
    """
    players, styles, _ = probability.shape
    cumulative = probability.reshape(players, -1).cumsum(axis=1)
    pair = (cumulative < rng.random((players, 1)) * cumulative[:, -1:]).sum(axis=1)
    a, b = pair // styles, pair % styles
    return np.where(a == latest, b, a), np.where(a == latest, a, b)


def _repooled(batch: Batch, players: Sequence[Player], pooled: Ints) -> Catalogue:
    """Take the players out of the pools that they were in, put them in those drawn, and fit the centres again."""
    catalogue, verdicts = batch.catalogue, batch.verdicts
    prior = catalogue.variances.centre(catalogue.vocabulary)
    say = catalogue.say(np.array([player.pooled_at for player in players], float))
    staying = [style.pool.less(float(say[batch.home == k].sum())) for k, style in enumerate(catalogue.styles)]
    absent = 1 - len(players) / (sum(pool.mass for pool in staying) + len(players))
    kept = [pool.mass / (style.pool.mass + 1e-9) for pool, style in zip(staying, catalogue.styles, strict=True)]
    present = batch.purely.sum(axis=0) + 0.1
    shares = absent * catalogue.shares + (1 - absent) * present / present.sum()

    styles = []
    for k, style in enumerate(catalogue.styles):
        own = np.flatnonzero(pooled == k)
        level, precision = verdicts.level[own, k], verdicts.level_precision[own]
        pool = staying[k] + batch.members[own].pool(np.ones(len(own)), style.level_variance, level, precision)
        centre, level_variance = pool.centre(prior), pool.level_variance(catalogue.variances.noise)
        styles.append(replace(style, pool=pool, centre=centre, level_variance=level_variance, share=float(shares[k])))
    return replace(
        catalogue, styles=with_worth(styles, batch, kept), variances=_variances(batch, styles, pooled, absent)
    )


def _variances(batch: Batch, styles: list[Style], pooled: Ints, absent: float) -> Variances:
    """Estimate again how far players stray from their styles, and styles from the average."""
    vocabulary, variances, verdicts = batch.catalogue.vocabulary, batch.catalogue.variances, batch.verdicts
    information = np.array([style.pool.gram.diagonal() for style in styles])
    # A centre was fitted to its members, so they pull on it less than strangers would.
    leverage = verdicts.pull_variance / (information + 1 / variances.centre(vocabulary))[verdicts.likeliest]
    expected = verdicts.pull_variance * (1 - leverage.clip(max=1))
    variances = variances.with_own(vocabulary, verdicts.pull[pooled >= 0], expected[pooled >= 0], absent)
    return variances.with_centres(vocabulary, np.array([style.centre for style in styles]), information)


def _recorded(
    catalogue: Catalogue, players: Sequence[Player], membership: Floats, drawn: Ints, pooled: Ints
) -> Catalogue:
    """Write the outcome into the players' records, and the moves between styles into the sizes."""
    keys = np.array([*(style.key for style in catalogue.styles), NO_STYLE], "<u4")  # so that -1 is no style
    earlier = np.frombuffer(b"".join([player.draws for player in players]), "<u4").reshape(-1, DRAWS_KEPT)
    draws = np.column_stack([earlier[:, 1:], keys[drawn]]).astype("<u4")
    distinct, where = np.unique(draws, return_inverse=True)
    places = np.array([catalogue.places.get(key, -1) for key in distinct.tolist()])
    sticky, hybrid = sticky_and_hybrid(places[where].reshape(draws.shape))

    before = np.array([catalogue.places.get(player.counted_in, -1) for player in players])
    known = [has_style(player.matches, p) for player, p in zip(players, membership.max(axis=1).tolist(), strict=True)]
    after = np.where(known, membership.argmax(axis=1), -1)
    outcomes = zip(keys[after].tolist(), keys[pooled].tolist(), sticky.tolist(), hybrid.tolist(), strict=True)
    for player, outcome, history in zip(players, outcomes, draws, strict=True):
        player.counted_in, player.pooled_in, player.sticky, player.hybrid = outcome
        player.draws, player.pooled_at = history.tobytes(), catalogue.results
        player.notes, player.fresh_size = b"", 0

    styles = tuple(
        replace(style, size=max(style.size + int((after == k).sum() - (before == k).sum()), 0))
        for k, style in enumerate(catalogue.styles)
    )
    moved = float(np.mean((before >= 0) & (before != after)))
    return replace(catalogue, styles=styles, record=replace(catalogue.record, moved=moved))
