"""The paper's cluster refinement, for the players who have played since it last ran and nobody else."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from squadsense_models.styles.archetypes import names as archetype_names
from squadsense_models.styles.archetypes import refinement
from squadsense_models.styles.arrays import Floats, Ints, widened
from squadsense_models.styles.catalogue import MEMORY, Catalogue, Style
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.membership import memberships
from squadsense_models.styles.player import DRAWS_KEPT, Player
from squadsense_models.styles.pool import Pool
from squadsense_models.styles.quirks import FORM_SPANS
from squadsense_models.styles.regrouping import lineage
from squadsense_models.styles.regrouping.backlog import Backlog
from squadsense_models.styles.regrouping.births import with_births
from squadsense_models.styles.regrouping.cohort import Cohort
from squadsense_models.styles.regrouping.merges import with_merges, with_worth
from squadsense_models.styles.standing import FEWEST_MATCHES, NO_KEY, Label, sticky_and_hybrid
from squadsense_models.styles.trend import extended


def reassign(catalogue: Catalogue, players: Sequence[Player], config: StyleConfig, ts: float) -> Catalogue:
    """The next catalogue. The players, who must all be pending, are updated in place."""
    backlog = Backlog.of(players)
    catalogue = regroup(_decayed(backlog.folded_into(catalogue), len(backlog)), players, config, ts)
    return replace(with_trend(catalogue), revision=catalogue.revision + 1)


def regroup(catalogue: Catalogue, players: Sequence[Player], config: StyleConfig, ts: float) -> Catalogue:
    """One pass over these players, for the archetypes and then the styles, with its births and merges."""
    rng = np.random.default_rng([config.seed, catalogue.reassignments])
    weight = catalogue.decayed_weight(np.array([player.pooled_at for player in players], float))
    cohort = Cohort.of(catalogue if catalogue.styles else _founded(catalogue, ts), players)
    catalogue, archetype = _with_archetypes(cohort, players, weight, config, ts)

    cohort, parents = with_births(replace(cohort, catalogue=catalogue), archetype, rng, ts)
    latest = np.array([cohort.catalogue.places.get(player.latest_draw, -1) for player in players])
    drawn, partner = _draw(cohort.beliefs.probability, latest, rng)
    pooled = np.where(drawn == partner, drawn, -1)
    seen = np.array([min((player.matches - player.fresh) / player.rows, 1) for player in players])
    catalogue = _recorded(_repooled(cohort, weight, seen, pooled), cohort, players, drawn, pooled)
    catalogue = lineage.named(with_merges(catalogue, ts), ts, parents)
    return replace(catalogue, reassignments=catalogue.reassignments + 1, ts=ts)


def with_trend(catalogue: Catalogue) -> Catalogue:
    return replace(catalogue, trend=extended(catalogue.trend, catalogue.effects))


def _decayed(catalogue: Catalogue, results: int) -> Catalogue:
    kept = float(np.exp(-results / MEMORY))
    styles = tuple(
        replace(style, pool=style.pool * kept, worth={key: kept * nats for key, nats in style.worth.items()})
        for style in catalogue.styles
    )
    archetypes = catalogue.archetypes.with_sums([archetype.sums * kept for archetype in catalogue.archetypes.living])
    archetypes = replace(archetypes, amounts=kept * archetypes.amounts)
    return replace(catalogue, styles=styles, archetypes=archetypes, results=catalogue.results + results)


def _with_archetypes(
    cohort: Cohort, players: Sequence[Player], weight: Floats, config: StyleConfig, ts: float
) -> tuple[Catalogue, Ints]:
    """The catalogue with the players moved between its archetypes, and a number (J,) for each one's, or -1."""
    catalogue, stored = cohort.catalogue, [player.habits for player in players]
    archetypes = refinement.with_habits(catalogue.archetypes, config.habits, stored)
    everyone, pooled = archetypes.conduct(cohort.lately, catalogue.roles, stored), np.full(len(players), -1)
    seasoned = np.flatnonzero(everyone.known & (cohort.last - cohort.first >= FEWEST_MATCHES))
    if not len(seasoned):
        return replace(catalogue, archetypes=archetypes), pooled

    conduct, rng = everyone.of(seasoned), np.random.default_rng([config.seed, catalogue.reassignments, 1])
    archetypes = archetypes if archetypes.living else refinement.founded(archetypes, conduct, catalogue.results, ts)
    home = np.array([archetypes.places.get(player.archetype_pooled_in, -1) for player in players])
    pooled[seasoned] = archetypes.mixture.log_joint(conduct).argmax(axis=1)
    leaving = np.bincount(home[home >= 0], weight[home >= 0], len(archetypes.living)).astype(float)
    archetypes = refinement.repooled(archetypes, conduct, leaving, pooled[seasoned])
    archetypes = refinement.with_births(refinement.with_merge(archetypes, conduct), conduct, rng, catalogue.results, ts)
    pooled[seasoned] = archetypes.mixture.log_joint(conduct).argmax(axis=1)
    catalogue = replace(catalogue, archetypes=archetype_names.named(archetypes, catalogue.vocabulary))

    labels, _ = catalogue.archetype_labels(players, cohort.lately, cohort.played)
    keys = [*archetypes.keys, NO_KEY]
    moves = _moves(archetypes.places, [player.archetype_counted_in for player in players], labels)
    for player, label, k in zip(players, labels, pooled.tolist(), strict=True):
        player.archetype_counted_in, player.archetype_pooled_in = label.key, keys[k]
    living = tuple(replace(a, size=max(a.size + moves[k], 0)) for k, a in enumerate(catalogue.archetypes.living))
    return replace(catalogue, archetypes=replace(catalogue.archetypes, living=living)), pooled


def _moves(places: dict[int, int], counted_in: list[int], labels: list[Label]) -> Counter[int | None]:
    """By place, the players gained less those lost."""
    moves = Counter(places.get(label.key) for label in labels)
    moves.subtract(map(places.get, counted_in))
    return moves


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


def _absent(cohort: Cohort, k: int, weight: Floats, seen: Floats) -> Pool:
    """Style k's pool without the cohort, of whose windows it had seen the share `seen` (J,).

    Those who come back most have the longest windows. Were they taken out as typical members, a few keen players
    would soon be in the pool many times over, and their quirks would pass for the style's.
    """
    style, back = cohort.catalogue.styles[k], np.flatnonzero(cohort.home == k)
    theirs = (weight * seen)[back] @ cohort.misfit(k, back).pull_variance[:, : len(style.centre)]
    return style.pool.less(float(weight[back].sum())).capped(style.pool.gram.diagonal() - theirs, style.centre)


def _repooled(cohort: Cohort, weight: Floats, seen: Floats, pooled: Ints) -> Catalogue:
    """Take the players out of the pools that they were in, put them in those drawn, and fit the centres again."""
    catalogue, vocabulary = cohort.catalogue, cohort.catalogue.vocabulary
    prior = catalogue.variances.centre(vocabulary)
    staying = [_absent(cohort, k, weight, seen) for k in range(len(catalogue.styles))]
    absent = 1 - len(pooled) / (sum(pool.mass for pool in staying) + len(pooled))
    kept = [pool.mass / (style.pool.mass + 1e-9) for pool, style in zip(staying, catalogue.styles, strict=True)]
    present = cohort.purely.sum(axis=0) + 0.1
    shares = absent * catalogue.shares + (1 - absent) * present / present.sum()

    styles, pulls, expected = [], [], []
    for k, style in enumerate(catalogue.styles):
        own = np.flatnonzero(pooled == k)
        misfit = cohort.misfit(k, own)
        pool = staying[k] + cohort.members[own].pool(np.ones(len(own)), style.level_variance, misfit.level)
        centre, level_variance = pool.centre(prior), pool.level_variance(catalogue.variances.noise)
        styles.append(replace(style, pool=pool, centre=centre, level_variance=level_variance, share=float(shares[k])))
        # A centre was fitted to its members, so they pull on it less than strangers would.
        doubt = widened(1 / (pool.gram.diagonal() + 1 / prior), misfit.pull.shape[1])
        # In a short window form cannot be told from level, so only longer ones measure it.
        telling = cohort.members.played[own, :1] > 2 * np.append(np.zeros(len(vocabulary)), FORM_SPANS)
        pulls.append(telling * misfit.pull)
        expected.append(telling * misfit.pull_variance * (1 - (misfit.pull_variance * doubt).clip(max=1)))

    variances = catalogue.variances.with_own(vocabulary, np.vstack(pulls), np.vstack(expected), absent)
    information = np.array([style.pool.gram.diagonal() for style in styles])
    variances = variances.with_centres(vocabulary, np.array([style.centre for style in styles]), information)
    return replace(catalogue, styles=with_worth(styles, cohort, kept), variances=variances)


def _recorded(catalogue: Catalogue, cohort: Cohort, players: Sequence[Player], drawn: Ints, pooled: Ints) -> Catalogue:
    """Write the outcome into the players' records, and the moves between styles into the sizes."""
    keys = np.array([*catalogue.keys, NO_KEY], "<u4")  # so that -1 is no style
    earlier = np.frombuffer(b"".join([player.draws for player in players]), "<u4").reshape(-1, DRAWS_KEPT)
    draws = np.column_stack([earlier[:, 1:], keys[drawn]]).astype("<u4")
    distinct, where = np.unique(draws, return_inverse=True)
    places = np.array([catalogue.places.get(key, -1) for key in distinct.tolist()])
    sticky, hybrid = sticky_and_hybrid(places[where].reshape(draws.shape))

    labels = catalogue.style_labels(players, memberships(cohort.beliefs.probability).tolist(), cohort.played)
    before = [player.counted_in for player in players]
    outcomes = zip(labels, keys[pooled].tolist(), sticky.tolist(), hybrid.tolist(), strict=True)
    for player, (label, *outcome), history in zip(players, outcomes, draws, strict=True):
        player.counted_in, (player.pooled_in, player.sticky, player.hybrid) = label.key, outcome
        player.draws, player.pooled_at = history.tobytes(), catalogue.results
        player.notes, player.fresh_size = b"", 0

    moves, place = _moves(catalogue.places, before, labels), catalogue.places.get
    styles = tuple(replace(style, size=max(style.size + moves[k], 0)) for k, style in enumerate(catalogue.styles))
    moved = np.mean([place(old) not in (None, place(new.key)) for old, new in zip(before, labels, strict=True)])
    return replace(catalogue, styles=styles, record=replace(catalogue.record, moved=float(moved)))
