"""What can be read from a model, as plain dataclasses that serialise to JSON as they are.

The catalogue as an analyst or an operator reads it.

The whole population: what each choice is worth to the average player, and how that has moved.

Who a player is now, and who they have been.

The numbers behind the paper's figure 4.

Where a player does best and worst by their own matches, and apart from that, what players like them do.
"""

import math
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from squadsense_models.styles.catalogue import Catalogue, style_id
from squadsense_models.styles.config import MAX_VOCABULARY, StyleConfig
from squadsense_models.styles.features import OTHER, Floats, Ints, Rows, Vocabulary, design, read_rows
from squadsense_models.styles.naming import Likeness
from squadsense_models.styles.player import Assessment, Player
from squadsense_models.styles.regression import Effects


@dataclass(frozen=True)
class Weight:
    """What one feature adds to the log score. A number's weight is for one standard deviation of it."""

    kind: str
    """`intercept`, `rank`, `role`, `mode`, `map`, or the name of an extra field."""
    name: str
    weight: float


@dataclass(frozen=True)
class StyleSummary:
    style_id: str
    name: str
    size: int
    """Players whose style this was at their last reassignment."""
    weights: list[Weight]
    """Against the average player."""
    description: str = ""
    """What the name rests on, in plain sentences."""


@dataclass(frozen=True)
class ArchetypeSummary:
    archetype_id: str
    name: str
    size: int
    """Players whose archetype this was at their last reassignment."""
    description: str
    picks: dict[str, float]
    """For up to eight of its commonest roles, the share of a member's recent matches in which they picked it."""


@dataclass(frozen=True)
class Health:
    """Errors are over roughly the last 10,000 results, and None before the first reassignment."""

    rmse: float | None
    baseline_rmse: float | None
    """Of the global regression alone."""
    moved_share: float
    """Of the players in the last reassignment, those whose style it changed."""
    styles: int
    results: int
    reassignments: int


def weights_of(weights: Floats, vocabulary: Vocabulary) -> list[Weight]:
    """Labelled, and in order of kind and name."""
    order = sorted(range(len(vocabulary)), key=lambda f: (vocabulary.kind_of[f], vocabulary.features[f].name))
    return [Weight(*vocabulary.features[f], round(float(weights[f]), 4)) for f in order]


def summarise(catalogue: Catalogue) -> list[StyleSummary]:
    summaries = [
        StyleSummary(
            catalogue.ids[k],
            style.name,
            style.size,
            weights_of(style.centre - catalogue.average, catalogue.vocabulary),
            catalogue.portrait(k).description(style.traits),
        )
        for k, style in enumerate(catalogue.styles)
    ]
    return sorted(summaries, key=lambda summary: -summary.size)


def summarise_archetypes(catalogue: Catalogue) -> list[ArchetypeSummary]:
    archetypes, vocabulary, summaries = catalogue.archetypes, catalogue.vocabulary, []
    for k, archetype in enumerate(archetypes.living):
        shares = archetype.sums.picked / archetype.sums.mass
        commonest = [f for f in np.argsort(-shares, kind="stable")[:8].tolist() if shares[f] >= 0.01]
        picks = {vocabulary.features[f].name: round(float(shares[f]), 3) for f in commonest}
        words = Likeness(archetypes, k, vocabulary).description()
        summaries.append(ArchetypeSummary(archetypes.ids[k], archetype.name, archetype.size, words, picks))
    return sorted(summaries, key=lambda summary: -summary.size)


def warnings(catalogue: Catalogue, config: StyleConfig) -> list[str]:
    usage, found = catalogue.variances.usage, []
    for f, (kind, name) in enumerate(catalogue.vocabulary.features):
        if name == OTHER:
            found.append(
                f"The vocabulary is full, so the least used values of `{kind}` share one weight, in {usage[f]:.1%} of "
                f"recent results. Raise `styles.vocabulary_limit` from {config.vocabulary_limit} ({MAX_VOCABULARY} at "
                "most), or send fewer values."
            )
    if catalogue.results and catalogue.archetypes.habits == config.habits:
        found += [
            f"No recent result has a number above zero in `{habit}`, which `styles.habits` names."
            for habit, amount in zip(config.habits, catalogue.archetypes.amounts[1:], strict=True)
            if not amount
        ]
    return found


def health(catalogue: Catalogue) -> Health:
    record = catalogue.record
    rmse, baseline = (
        round(math.sqrt(squares / record.results), 4) if record.results else None
        for squares in (record.model_squares, record.baseline_squares)
    )
    return Health(
        rmse, baseline, round(record.moved, 4), len(catalogue.styles), catalogue.results, catalogue.reassignments
    )


_Z_95 = 1.96
_CLEAR = 3.0  # standard errors, since dozens of choices are compared at once
_SMALLEST_MOVE = 0.03


@dataclass(frozen=True)
class Effect:
    """In log score, with a 95% interval from `low` to `high`.

    A choice's is against the usual choice of its kind, and a number's is for one standard deviation of it. Kind
    `intercept` is the log score of a usual match, and kind `length` is what a match twice as long adds.
    """

    kind: str
    name: str
    effect: float
    low: float
    high: float
    usage: float
    """The share of recent results that have it."""


@dataclass(frozen=True)
class Move:
    """How an effect changed, beyond the median change of its kind. `low` to `high` is a 95% interval."""

    kind: str
    name: str
    change: float
    low: float
    high: float
    clear: bool
    """Whether it is three standard errors from zero, and 3% or more."""


@dataclass(frozen=True)
class Comparison:
    before: float | str
    after: float | str
    """Two times, or two values of a field."""
    moves: list[Move]
    """The clear ones first, and the largest of those first."""


def effects(catalogue: Catalogue) -> list[Effect]:
    """In order of kind, and the most generous of each kind first."""
    if not catalogue.results:
        return []
    now, vocabulary, lengths, found = catalogue.effects, catalogue.vocabulary, catalogue.lengths, []
    usage = catalogue.variances.usage.round(4).tolist()
    for f in np.lexsort((-now.effect, vocabulary.kind_of)):
        if now.variance[f]:
            kind, name = vocabulary.features[f]
            found.append(Effect(kind, name, *_interval(now.effect[f], now.variance[f]), usage[f]))
    if lengths.information > 1:
        doubling = _interval(lengths.slope * math.log(2), math.log(2) ** 2 / lengths.information)
        found.insert(1, Effect("length", "twice as long", *doubling, 1.0))
    return found


def between(catalogue: Catalogue, since: float | None, until: float | None) -> Comparison | None:
    """From the last reading at or before each time. By default, from a tenth of the way in until now."""
    trend = catalogue.trend
    if len(trend) < 2:
        return None

    def reading(ts: float) -> Effects:
        return next((effects for effects in reversed(trend) if effects.ts <= ts), trend[0])

    settled = next((effects for effects in trend[:-1] if effects.results >= catalogue.results / 10), trend[-2])
    before, after = settled if since is None else reading(since), trend[-1] if until is None else reading(until)
    return Comparison(before.ts, after.ts, moves(before, after, catalogue.vocabulary))


def moves(before: Effects, after: Effects, vocabulary: Vocabulary) -> list[Move]:
    """A cut to one role also lowers the usual role that all are measured by, so the median change is taken out."""
    known, found = (before.variance > 0) & (after.variance > 0), []
    change, variance = after.effect - before.effect, after.variance + before.variance
    for kind in range(vocabulary.first_indicator, len(vocabulary.kinds)):
        if (columns := known & (vocabulary.kind_of == kind)).any():
            weights = 1 / np.sqrt(variance[columns] + 1e-4)
            change[columns] -= np.quantile(change[columns], 0.5, weights=weights, method="inverted_cdf")
    for f in np.flatnonzero(known).tolist():
        clear = abs(change[f]) > max(_CLEAR * math.sqrt(variance[f]), _SMALLEST_MOVE)
        found.append(Move(*vocabulary.features[f], *_interval(change[f], variance[f]), bool(clear)))
    return sorted(found, key=lambda move: (not move.clear, -abs(move.change)))


def _interval(mean: float, variance: float) -> tuple[float, float, float]:
    margin = _Z_95 * math.sqrt(variance)
    return round(float(mean), 4), round(float(mean - margin), 4), round(float(mean + margin), 4)


@dataclass(frozen=True)
class Stage:
    """From `ts` on, the player was almost certainly of this style, which may since have merged or died."""

    ts: float
    style_id: str
    style_name: str | None
    """None once the style has dropped out of the history."""


@dataclass(frozen=True)
class PlayerStyle:
    matches: int
    style_id: str | None
    style_name: str | None
    probability: float
    memberships: dict[str, float]
    sticky: bool
    hybrid: bool
    progression: list[Stage]
    """Their last 32 changes, oldest first."""
    _: KW_ONLY
    archetype_id: str | None = None
    archetype_name: str | None = None
    archetype_probability: float = 0.0


def profile(catalogue: Catalogue, player: Player, now: Assessment) -> PlayerStyle:
    stages = [Stage(ts, style_id(key), catalogue.names.get(style_id(key))) for ts, key in player.progression]
    return PlayerStyle(
        *(player.matches, now.style_id, now.style_name, now.probability, now.memberships, now.sticky, now.hybrid),
        stages,
        archetype_id=now.archetype_id,
        archetype_name=now.archetype_name,
        archetype_probability=now.archetype_probability,
    )


@dataclass(frozen=True)
class Box:
    """A player's log scores in their recent matches with one feature, or in all of them (kind `overall`)."""

    kind: str
    name: str
    matches: int
    low: float
    q1: float
    median: float
    q3: float
    high: float
    """`low` and `high` are the extremes within 1.5 interquartile ranges of the box."""
    average: float
    """What the average player would have scored in the same matches."""
    p_value: float | None
    """Of a t-test against that average; None with fewer than three matches."""
    stars: int
    """1, 2 or 3 for a p-value under 0.05, 0.01 or 0.001."""


def box_plots(catalogue: Catalogue, player: Player) -> list[Box]:
    vocabulary = catalogue.vocabulary
    rows = read_rows(player.window, catalogue.scales)
    present = design(rows, len(vocabulary)) != 0
    indicators = range(vocabulary.first_indicator, len(vocabulary))
    columns = [0, *sorted(indicators, key=lambda f: (vocabulary.kind_of[f], vocabulary.features[f].name))]
    labels = [("overall", "overall"), *vocabulary.features[1:]]
    return [
        _box(*labels[f], rows.log_outcome[present[:, f]], rows.residual[present[:, f]])
        for f in columns
        if present[:, f].any()
    ]


def _box(kind: str, name: str, scores: Floats, residuals: Floats) -> Box:
    q1, median, q3 = np.percentile(scores, [25, 50, 75])
    inside = scores[(scores >= q1 - 1.5 * (q3 - q1)) & (scores <= q3 + 1.5 * (q3 - q1))]
    marks = (min(inside.min(), q1), q1, median, q3, max(inside.max(), q3), np.mean(scores - residuals))
    low, q1, median, q3, high, average = (round(float(mark), 3) for mark in marks)
    p_value = _t_test(residuals)
    stars = 0 if p_value is None else sum(p_value < level for level in (0.05, 0.01, 0.001))
    return Box(kind, name, len(scores), low, q1, median, q3, high, average, p_value, stars)


def _t_test(residuals: Floats) -> float | None:
    from scipy.special import stdtr  # a quarter of a second to import, which a worker has no need to spend

    if len(residuals) < 3:
        return None
    t = residuals.mean() / max(residuals.std(ddof=1), 1e-3) * np.sqrt(len(residuals))
    return float(f"{2 * stdtr(len(residuals) - 1, -abs(t)):.3g}")


_EACH_KIND = 3
_Z_95 = 1.96
_WORTH_SAYING = 0.05


@dataclass(frozen=True)
class Edge:
    """How much better than in their usual role, mode or map a player does in this one, in log score.

    It rests on their own matches alone. What everyone gains there is taken out, so a map that is generous to all is
    nobody's strength.
    """

    kind: str
    name: str
    matches: int
    effect: float
    low: float
    high: float
    """`low` to `high` is a 95% interval."""
    clear: bool
    """Whether that interval leaves out zero."""
    median_score: float = 0.0
    """Of their matches with this choice."""
    usual_score: float = 0.0
    """The median of all their recent matches."""


@dataclass(frozen=True)
class PeerEdge:
    """How much better than in their usual role, mode or map the members of a player's style do in this one."""

    kind: str
    name: str
    effect: float
    matches: int
    """The player's own with this choice, which may be none."""


@dataclass(frozen=True)
class Coaching:
    """Up to three of each kind in each list, the largest first."""

    best: list[Edge]
    worst: list[Edge]
    """Among what the player has lately played. Their median score there is always on the side that the list says."""
    players_like_them: list[PeerEdge] = field(default_factory=list)
    """The strengths and weaknesses of their style."""


def coach(catalogue: Catalogue, player: Player, style: int | None) -> Coaching:
    """`style` is the place of the player's style in the catalogue."""
    vocabulary, rows = catalogue.vocabulary, read_rows(player.window, catalogue.scales)
    x = design(rows, len(vocabulary))
    # The prior is wider than the one for forecasts, since advice must be able to find a strength that nobody else has.
    prior = catalogue.variances.own(vocabulary)[: len(vocabulary)] + catalogue.variances.centre(vocabulary)
    prior[0] *= 100
    covariance = np.asarray(np.linalg.inv((x.T / rows.noise) @ x + np.diag(1 / prior)), float)
    weights, played = covariance @ x.T @ (rows.residual / rows.noise), (x != 0).sum(axis=0)

    best, worst, peers = [], [], []
    for kind in vocabulary.kinds[vocabulary.first_indicator :]:
        own = np.flatnonzero(vocabulary.named(kind) & (played > 0))
        edges = sorted(_edges(catalogue, rows, x, own, weights, covariance), key=lambda edge: edge.effect)
        best += [edge for edge in edges if edge.effect > 0][-_EACH_KIND:]
        worst += [edge for edge in edges if edge.effect < 0][:_EACH_KIND]
        peers += _peer_edges(catalogue, style, kind, played) if style is not None else []
    return Coaching(sorted(best, key=_by_size), sorted(worst, key=_by_size), sorted(peers, key=_by_size))


def _by_size(edge: Edge | PeerEdge) -> float:
    return -abs(edge.effect)


def _edges(catalogue: Catalogue, rows: Rows, x: Floats, own: Ints, weights: Floats, covariance: Floats) -> list[Edge]:
    """Those of the columns `own` on which the regression, the plain residuals and the plain scores all agree."""
    if len(own) < 2:
        return []
    played = x[:, own].sum(axis=0)
    contrast = np.eye(len(own)) - played / played.sum()
    effects = (contrast @ weights[own]).tolist()
    margins = (_Z_95 * np.sqrt((contrast @ covariance[np.ix_(own, own)] @ contrast.T).diagonal())).tolist()
    usual, edges = np.median(rows.log_outcome), []
    for f, effect, margin in zip(own.tolist(), effects, margins, strict=True):
        there = x[:, f] != 0
        median, lead = np.median(rows.log_outcome[there]), rows.residual[there].mean() - rows.residual.mean()
        if effect * (median - usual) > 0 and effect * lead > 0:
            bounds = round(effect, 3), round(effect - margin, 3), round(effect + margin, 3)
            scores = round(float(np.exp(median)), 1), round(float(np.exp(usual)), 1)
            kind, name = catalogue.vocabulary.features[f]
            edges.append(Edge(kind, name, int(there.sum()), *bounds, abs(effect) > margin, *scores))
    return edges


def _peer_edges(catalogue: Catalogue, style: int, kind: str, played: Ints) -> list[PeerEdge]:
    """The choices of one kind, among those that most of the style's members have played, where it clearly differs."""
    pool, edge = catalogue.styles[style].pool, catalogue.portrait(style).edge
    clear = abs(edge) > np.maximum(_WORTH_SAYING, _Z_95 / np.sqrt(pool.gram.diagonal().clip(min=1e-9)))
    columns = np.flatnonzero(catalogue.vocabulary.named(kind) & clear & (pool.played > pool.played[0] / 2))
    return [
        PeerEdge(kind, catalogue.vocabulary.features[f].name, round(float(edge[f]), 3), int(played[f]))
        for f in columns[np.argsort(-abs(edge[columns]))[:_EACH_KIND]].tolist()
    ]
