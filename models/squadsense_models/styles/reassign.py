"""What happens every so many results: the paper's cluster refinement, for the players who have played since.

Their pending results go into the global fit. Then they are moved between archetypes, a few births are tried, they are
drawn into styles, the centres are fitted again, a style that is not worth its cost is retired, and names are checked.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from squadsense_models.styles.archetypes import is_birth_due, observe_behaviour, refit_archetypes
from squadsense_models.styles.births import MAX_INFLUENCE, Cohort, try_births
from squadsense_models.styles.catalogue import MEMORY, Catalogue, Style, TrackRecord
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.features import STEP, Floats, Ints, Windows, decode_rows, widen
from squadsense_models.styles.membership import Pool
from squadsense_models.styles.naming import name_archetypes
from squadsense_models.styles.player import (
    DRAWS_KEPT,
    MIN_MATCHES,
    NO_KEY,
    NOTE,
    Player,
    read_windows,
    sticky_and_hybrid,
)
from squadsense_models.styles.regression import FORM_SPANS, OUTLIER, DiagonalFilter, replay_filter

_RECORD_MEMORY = 10_000  # the time constant, in results, of the errors that `health` reports
_MIN_MASS = 1.5  # members, under which a style dies
_MAX_MERGE_LOSS = 4.0  # nats a member; a style this far from every other has no successor
_COST_SHARE = 0.7  # of Occam's factor; worth is measured as if out of sample, which has charged the rest already


def reassign(catalogue: Catalogue, players: Sequence[Player], config: StyleConfig, ts: float) -> Catalogue:
    """Return the next catalogue. The players, who must all be pending, are updated in place."""
    backlog = Backlog(players)
    catalogue = backlog.fold_into(catalogue).decayed(len(backlog))
    wins = catalogue.wins.updated(players, catalogue.scales, np.exp(-len(backlog) / MEMORY))
    catalogue = recluster(replace(catalogue, wins=wins), players, config, ts)
    return replace(catalogue.with_trend_point(), revision=catalogue.revision + 1)


def recluster(catalogue: Catalogue, players: Sequence[Player], config: StyleConfig, ts: float) -> Catalogue:
    """Make one pass over these players, for the archetypes and then the styles, with its births and merges."""
    rng = np.random.default_rng([config.seed, catalogue.reassignments])
    weight = catalogue.pooled_weight(np.array([player.pooled_at for player in players], float))
    if not catalogue.styles:
        catalogue = catalogue.with_newborn(catalogue.centres[0], float(catalogue.mixture.level_variance[0]), 1.0, ts)
    windows = read_windows(players, catalogue.scales)
    catalogue, archetype = _reassign_archetypes(catalogue, players, windows, weight, config, ts)

    cohort = Cohort(catalogue, windows, catalogue.keys.indices([player.pooled_in for player in players]))
    if is_birth_due(catalogue.reassignments - catalogue.last_birth):
        cohort = try_births(cohort, archetype, rng, ts)
    drawn, pooled = _draw_styles(cohort, players, rng)
    seen = np.array([min((player.matches - player.pending_count) / player.rows, 1) for player in players])
    catalogue = _record_draws(_refit_styles(cohort, weight, seen, pooled), players, drawn, pooled)
    catalogue = _retire_spare_style(catalogue, ts).with_style_names(ts)
    return replace(catalogue, reassignments=catalogue.reassignments + 1, ts=ts)


class Backlog:
    """The results that no reassignment has seen yet, gathered from the records of the players who played them."""

    def __init__(self, players: Sequence[Player]) -> None:
        self._notes = np.frombuffer(b"".join([player.notes for player in players]), NOTE)
        self._rows = b"".join([player.window[len(player.window) - player.pending_size :] for player in players])
        self._players = len(players)
        self.turns = self._notes["turn"].astype(np.int64)
        """(M,) the order in which the results came."""

    def __len__(self) -> int:
        return len(self._notes)

    def replay(self, catalogue: Catalogue) -> DiagonalFilter:
        """Return the global fit as it stands after these results."""
        kalman = catalogue.regression.start_filter()
        if len(self):
            rows, order = decode_rows(self._rows, catalogue.scales), np.argsort(self.turns, kind="stable")
            replay_filter(kalman, rows, self._notes["target"] * STEP, order)
        return kalman

    def fold_into(self, catalogue: Catalogue) -> Catalogue:
        """Return the catalogue with these results in its global fit, its noise, its counts and its track record."""
        is_representative = self._players >= min(30, sum(style.pool.mass for style in catalogue.styles) / 2)
        catalogue = catalogue.with_numbers_rescaled(self._rows, only_unknown=not is_representative)
        target, error, surprise = (self._notes[name] * STEP for name in ("target", "error", "surprise"))
        rows, vocabulary = decode_rows(self._rows, catalogue.scales), catalogue.vocabulary
        x = rows.dense(len(vocabulary))
        variances = catalogue.variances.with_noise(x, np.minimum(surprise**2, OUTLIER**2) * rows.noise)

        # The stored residual is clipped, so the model's error is too, or an outlier would count against it alone.
        error = error * OUTLIER / np.maximum(abs(surprise), OUTLIER)
        old, decay = catalogue.record, float(np.exp(-len(self) / min(_RECORD_MEMORY, catalogue.results / 2 + 1)))
        record = TrackRecord(
            decay * old.results + len(self),
            decay * old.model_squares + float(error @ error),
            decay * old.baseline_squares + float(rows.residual @ rows.residual),
        )
        noise = rows.noise * variances.noise / catalogue.variances.noise
        regression = catalogue.regression.updated(x, target, noise)
        modes = (x * vocabulary.is_kind("mode")).argmax(axis=1)
        remainder = (target - x @ regression.weights).clip(-OUTLIER * noise**0.5, OUTLIER * noise**0.5)
        overflow_hashes = self._notes["overflow"][self.turns.argsort()].tolist()
        return replace(
            catalogue,
            vocabulary=vocabulary.with_uses((x != 0).sum(axis=0), overflow_hashes, np.exp(-len(self) / MEMORY)),
            regression=regression,
            lengths=catalogue.lengths.updated(self._notes["length"].astype(float), modes, remainder, noise),
            variances=variances,
            record=record,
        )


def _reassign_archetypes(
    catalogue: Catalogue, players: Sequence[Player], windows: Windows, weight: Floats, config: StyleConfig, ts: float
) -> tuple[Catalogue, Ints]:
    """Return the catalogue with the players moved between its archetypes, and the index (J,) of each one's, or -1."""
    habits = [player.habits for player in players]
    archetypes, pooled = catalogue.archetypes.with_habits(config.habits, habits), np.full(len(players), -1)
    everyone = observe_behaviour(windows, catalogue.roles, archetypes.read_habits(habits), archetypes.usual_amounts)
    has_evidence = everyone.picks.any(axis=1) | (everyone.mix_weight > 0)
    seasoned = np.flatnonzero(has_evidence & (everyone.matches >= MIN_MATCHES))
    if not len(seasoned):
        return replace(catalogue, archetypes=archetypes), pooled

    home = archetypes.keys.indices([player.archetype_pooled_in for player in players])
    leaving = weight @ (home[:, None] == np.arange(len(archetypes.living)))
    behaviour, rng = everyone.take(seasoned), np.random.default_rng([config.seed, catalogue.reassignments, 1])
    archetypes = refit_archetypes(archetypes, behaviour, leaving, rng, (catalogue.results, ts))
    archetypes = name_archetypes(archetypes, catalogue.vocabulary)
    pooled[seasoned] = archetypes.mixture.likeliest(behaviour)
    for player, k in zip(players, pooled.tolist(), strict=True):
        player.archetype_pooled_in = archetypes.keys.living[k] if k >= 0 else NO_KEY
    return replace(catalogue, archetypes=archetypes), pooled


def _draw_styles(cohort: Cohort, players: Sequence[Player], rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return (J,) a style drawn for each player, and the pool that they join, which is -1 if they drew a blend.

    A blend's two styles take turns, so that ten draws are enough to show both.
    """
    cumulative, pairs = cohort.probability.cumsum(axis=1), cohort.catalogue.mixture.pairs
    a, b = pairs[(cumulative < rng.random((len(players), 1)) * cumulative[:, -1:]).sum(axis=1)].T
    latest = cohort.catalogue.keys.indices([int.from_bytes(player.draws[-4:], "little") for player in players])
    return np.where(a == latest, b, a), np.where(a == b, a, -1)


def _refit_styles(cohort: Cohort, weight: Floats, seen: Floats, pooled: Ints) -> Catalogue:
    """Take the players out of the pools that they were in, put them in those drawn, and fit the centres again.

    Args:
        weight: (J,) what is left of each player in their old pool.
        seen: (J,) the share of their window that it had seen.
        pooled: (J,) their new pool, or -1 for a blend.
    """
    catalogue, vocabulary, prior = cohort.catalogue, cohort.catalogue.vocabulary, cohort.catalogue.centre_prior
    staying = [_pool_without_cohort(cohort, k, weight, seen) for k in range(len(catalogue.styles))]
    absent = 1 - len(pooled) / (sum(pool.mass for pool in staying) + len(pooled))
    kept = [pool.mass / (style.pool.mass + 1e-9) for pool, style in zip(staying, catalogue.styles, strict=True)]
    present = cohort.pure_probability.sum(axis=0) + 0.1
    shares = absent * catalogue.shares + (1 - absent) * present / present.sum()
    min_rows = 2 * np.append(np.zeros(len(vocabulary)), FORM_SPANS)  # in a shorter window, form looks like level

    styles, gradients, informations = [], [], []
    for k, style in enumerate(catalogue.styles):
        members = cohort.statistics[np.flatnonzero(pooled == k)]
        fit, information = members.score(style.centre, style.level_variance), members.information(style.level_variance)
        pool = staying[k] + members.pool(np.ones(len(fit.level)), style.level_variance, fit.level)
        centre, level_variance = pool.fit_centre(prior), pool.fit_level_variance(catalogue.variances.noise)
        styles.append(replace(style, pool=pool, centre=centre, level_variance=level_variance, share=float(shares[k])))
        # A centre was fitted to its members, so their gradients are smaller than strangers' would be.
        leverage = information * widen(1 / (pool.gram.diagonal() + 1 / prior), len(min_rows))
        is_measured = members.played[:, :1] > min_rows
        gradients.append(is_measured * fit.gradient)
        informations.append(is_measured * information * (1 - leverage.clip(max=1)))

    variances = catalogue.variances.with_random_effects(
        vocabulary, np.vstack(gradients), np.vstack(informations), absent
    )
    precisions = np.array([style.pool.gram.diagonal() for style in styles])
    variances = variances.with_centres(vocabulary, np.array([style.centre for style in styles]), precisions)
    return replace(catalogue, styles=_update_worth(styles, cohort, kept), variances=variances)


def _pool_without_cohort(cohort: Cohort, k: int, weight: Floats, seen: Floats) -> Pool:
    """Return style k's pool without those of its members who are in the cohort.

    Those who come back most have the longest windows. Were they taken out as typical members, a few keen players
    would soon be in the pool many times over, and their random effects would pass for the style's.
    """
    style, back = cohort.catalogue.styles[k], np.flatnonzero(cohort.home == k)
    theirs = (weight * seen)[back] @ cohort.statistics[back].information(style.level_variance)[:, : len(style.centre)]
    pool = style.pool.without_members(float(weight[back].sum()))
    return pool.capped(style.pool.gram.diagonal() - theirs, style.centre)


def _update_worth(styles: list[Style], cohort: Cohort, kept: list[float]) -> tuple[Style, ...]:
    """Count the cohort's players into the styles' worth.

    Style k keeps `kept[k]` of its old worth, for those of its members who are not in the cohort. Without style k, a
    player keeps the pairs that leave k out, and the heir takes over its share of the prior.
    """
    present, pairs = cohort.pure_probability.sum(axis=0) + 0.1, cohort.catalogue.mixture.pairs
    without = cohort.probability @ (pairs[:, :, None] != np.arange(len(styles))).all(axis=1)  # (J, K)
    inherited = (present[:, None] / present).astype(np.float32)
    remains = cohort.pure_probability.astype(np.float32)[:, None, :] * inherited  # (J, K, K)
    remains += (without + np.exp(-MAX_INFLUENCE)).astype(np.float32)[:, :, None]
    loss = -np.log(remains).sum(axis=0, dtype=float)

    def worth(k: int, heir: int) -> float:
        earlier = styles[k].worth
        return float(kept[k] * earlier.get(styles[heir].key, min(earlier.values(), default=0)) + loss[k, heir])

    return tuple(
        replace(style, worth={other.key: worth(k, heir) for heir, other in enumerate(styles) if heir != k})
        for k, style in enumerate(styles)
    )


def _record_draws(catalogue: Catalogue, players: Sequence[Player], drawn: Ints, pooled: Ints) -> Catalogue:
    """Write the draws into the players' records, and the share of them who have changed style into the catalogue."""
    keys, key_at = catalogue.keys, np.array([*catalogue.keys.living, NO_KEY], "<u4")  # so that -1 is no style
    earlier = np.frombuffer(b"".join([player.draws for player in players]), "<u4").reshape(-1, DRAWS_KEPT)
    draws = np.column_stack([earlier[:, 1:], key_at[drawn]]).astype("<u4")
    distinct, where = np.unique(draws, return_inverse=True)
    sticky, hybrid = sticky_and_hybrid(keys.indices(distinct.tolist())[where].reshape(draws.shape))
    old, new = keys.indices([p.counted_in for p in players]), keys.indices([p.style.key for p in players])
    for j, player in enumerate(players):
        player.counted_in = player.style.key
        player.pooled_in, player.pooled_at = key_at.item(pooled[j]), catalogue.results
        player.draws, player.sticky, player.hybrid = draws[j].tobytes(), sticky.item(j), hybrid.item(j)
        player.notes, player.pending_size = b"", 0
    moved = float(np.mean((old >= 0) & (old != new)))
    return replace(catalogue, record=replace(catalogue.record, moved=moved))


def _retire_spare_style(catalogue: Catalogue, ts: float) -> Catalogue:
    """Retire a style whose members have gone, or that explains less than it costs. Just one: twins each look spare."""
    if len(catalogue.styles) == 1:
        return catalogue
    margins = []
    for k, style in enumerate(catalogue.styles):
        if style.pool.mass < _MIN_MASS:
            return catalogue.without_style(k, None, ts)
        heir = min(style.worth, key=style.worth.__getitem__)
        cost = _COST_SHARE * style.pool.occam_cost(style.centre, catalogue.centre_prior)
        margins.append((style.worth[heir] - cost, k, catalogue.keys.index[heir]))
    margin, k, heir = min(margins)
    if margin >= 0:
        return catalogue
    spare = catalogue.styles[k]
    if min(spare.worth.values()) > _MAX_MERGE_LOSS * spare.pool.mass:
        return catalogue.without_style(k, None, ts)
    if spare.name and not catalogue.styles[heir].name:  # a newborn joins the style that people already know
        k, heir = heir, k
    return catalogue.without_style(k, heir, ts)
