"""What happens every so many results. Start at `reassignment`.

`backlog` folds the new results into the global fit. `cohort` weighs their players against every style. `births`
tries a few splits (`splitting`), the players are drawn into styles, `merges` retires a style that is not worth its
cost, and `lineage` keeps the ids, names and history straight.

The results that no reassignment has seen yet, gathered from the records of the players who played them.

The paper's cluster refinement, for the players who have played since it last ran and nobody else.

How a style ends: it merges when it explains less than it costs, and dies when its members have gone.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from squadsense_models.styles.archetypes import founded, repooled, split_archetypes, with_habits, with_merge
from squadsense_models.styles.births import MOST_SWAY, Cohort, with_births
from squadsense_models.styles.catalogue import MEMORY, Catalogue, Errors, Style, named, new_style_key, retire
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.features import STEP, Floats, Ints, Scales, design, read_rows, unit_of, widened
from squadsense_models.styles.membership import Pool, memberships
from squadsense_models.styles.naming import name_archetypes
from squadsense_models.styles.player import DRAWS_KEPT, FEWEST_MATCHES, NO_KEY, NOTE, Label, Player, sticky_and_hybrid
from squadsense_models.styles.regression import FORM_SPANS, OUTLIER, Tracker, extended, retrace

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
    catalogue = named(with_merges(catalogue, ts), ts, parents)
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
    archetypes = with_habits(catalogue.archetypes, config.habits, stored)
    everyone, pooled = archetypes.conduct(cohort.lately, catalogue.roles, stored), np.full(len(players), -1)
    seasoned = np.flatnonzero(everyone.known & (cohort.last - cohort.first >= FEWEST_MATCHES))
    if not len(seasoned):
        return replace(catalogue, archetypes=archetypes), pooled

    conduct, rng = everyone.of(seasoned), np.random.default_rng([config.seed, catalogue.reassignments, 1])
    archetypes = archetypes if archetypes.living else founded(archetypes, conduct, catalogue.results, ts)
    home = np.array([archetypes.places.get(player.archetype_pooled_in, -1) for player in players])
    pooled[seasoned] = archetypes.mixture.log_joint(conduct).argmax(axis=1)
    leaving = np.bincount(home[home >= 0], weight[home >= 0], len(archetypes.living)).astype(float)
    archetypes = repooled(archetypes, conduct, leaving, pooled[seasoned])
    archetypes = split_archetypes(with_merge(archetypes, conduct), conduct, rng, catalogue.results, ts)
    pooled[seasoned] = archetypes.mixture.log_joint(conduct).argmax(axis=1)
    catalogue = replace(catalogue, archetypes=name_archetypes(archetypes, catalogue.vocabulary))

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
    first = Style(new_style_key(catalogue, ts), np.zeros(features), level_variance, Pool.empty(features), 1.0)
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
            return retire(catalogue, k, None, ts)
        heir = min(style.worth, key=style.worth.__getitem__)
        margins.append((style.worth[heir] - _RENT * style.pool.cost(style.centre, prior), k, catalogue.places[heir]))
    margin, k, heir = min(margins)
    if margin >= 0:
        return catalogue
    spare = catalogue.styles[k]
    if min(spare.worth.values()) > _UNLIKE * spare.pool.mass:
        return retire(catalogue, k, None, ts)
    if spare.name and not catalogue.styles[heir].name:
        k, heir = heir, k
    return retire(catalogue, k, heir, ts)
