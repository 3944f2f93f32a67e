"""What can be read from a model: its styles, the whole population, and one player.

Each answer is a plain dataclass that serialises to JSON as it is, so its field names are part of the HTTP API.
"""

import math
from dataclasses import dataclass

import numpy as np

from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.config import MAX_VOCABULARY, StyleConfig
from squadsense_models.styles.features import OTHER, Floats, Ints, Rows, Vocabulary, decode_rows
from squadsense_models.styles.forecast import Assessment
from squadsense_models.styles.naming import ArchetypeNamer
from squadsense_models.styles.player import Player
from squadsense_models.styles.regression import Contrasts

_Z_95 = 1.96
_CLEAR_MOVE_Z = 3.0  # more than for an interval, since dozens of choices are compared at once
_MIN_MOVE, _MIN_PEER_EDGE = 0.03, 0.05  # in log score
_EDGES_OF_EACH_KIND = 3


@dataclass(frozen=True)
class Weight:
    """What one feature adds to the log score. A number's weight is for one standard deviation of it."""

    kind: str
    """`intercept`, `rank`, `role`, `mode`, `map`, or the name of an extra field."""
    name: str
    weight: float


@dataclass(frozen=True)
class StyleSummary:
    """A living style, as `StyleModel.styles` lists them.

    Attributes:
        style_id: Stays the same for the style's life.
        name: May be corrected, if it stops being true.
        size: The players whose style this was at their last reassignment.
        weights: What each feature adds to a member's log score, against the average player's.
        description: What the name rests on, in plain sentences.

    >>> from squadsense_models.styles import StyleModel, simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=40, results=2000, styles=2).results)
    >>> [(style.name, style.size) for style in model.styles()]
    [('Below average', 27), ('All-Star', 13)]
    """

    style_id: str
    name: str
    size: int
    weights: list[Weight]
    description: str


@dataclass(frozen=True)
class ArchetypeSummary:
    """A living archetype, as `StyleModel.archetypes` lists them.

    Attributes:
        archetype_id: Stays the same for the archetype's life.
        name: May be corrected, if it stops being true.
        size: The players whose archetype this was at their last reassignment.
        description: What the name rests on, in plain sentences.
        picks: For up to eight of its commonest roles, the share of a member's recent matches in which they picked it.

    >>> from squadsense_models.styles import StyleModel, simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=60, results=2000, styles=2, mains=0.9).results)
    >>> sorted(archetype.name for archetype in model.archetypes())
    ['Plays assault', 'Plays support']
    """

    archetype_id: str
    name: str
    size: int
    description: str
    picks: dict[str, float]


@dataclass(frozen=True)
class Health:
    """How well the model has been forecasting, over roughly the last 10,000 results.

    Attributes:
        rmse: Of the log score, or None before the first reassignment.
        baseline_rmse: The same for the global regression alone.
        moved_share: Of the players in the last reassignment, those whose style it changed.
        styles: How many are living.
        results: How many the catalogue has taken in.
        reassignments: How many there have been.

    >>> from squadsense_models.styles import StyleModel, simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=40, results=2000, styles=2).results)
    >>> model.health().rmse < model.health().baseline_rmse
    True
    """

    rmse: float | None
    baseline_rmse: float | None
    moved_share: float
    styles: int
    results: int
    reassignments: int


def label_weights(weights: Floats, vocabulary: Vocabulary) -> list[Weight]:
    return [Weight(*vocabulary.features[f], round(float(weights[f]), 4)) for f in vocabulary.sorted_columns()]


def summarise_styles(catalogue: Catalogue) -> list[StyleSummary]:
    summaries = []
    for k, style in enumerate(catalogue.styles):
        weights = label_weights(style.centre - catalogue.average, catalogue.vocabulary)
        description = catalogue.namer(k).describe(style.traits)
        summaries.append(StyleSummary(catalogue.keys.ids[k], style.name, style.size, weights, description))
    return sorted(summaries, key=lambda summary: -summary.size)


def summarise_archetypes(catalogue: Catalogue) -> list[ArchetypeSummary]:
    archetypes, vocabulary, summaries = catalogue.archetypes, catalogue.vocabulary, []
    for k, archetype in enumerate(archetypes.living):
        shares = archetype.sums.picked / archetype.sums.mass
        commonest = [f for f in np.argsort(-shares, kind="stable")[:8].tolist() if shares[f] >= 0.01]
        picks = {vocabulary.features[f].name: round(float(shares[f]), 3) for f in commonest}
        description = ArchetypeNamer(archetypes, k, vocabulary).describe()
        summaries.append(ArchetypeSummary(archetypes.keys.ids[k], archetype.name, archetype.size, description, picks))
    return sorted(summaries, key=lambda summary: -summary.size)


def measure_health(catalogue: Catalogue) -> Health:
    record = catalogue.record
    rmse, baseline = (
        round(math.sqrt(squares / record.results), 4) if record.results else None
        for squares in (record.model_squares, record.baseline_squares)
    )
    moved_share = round(record.moved, 4)
    return Health(rmse, baseline, moved_share, len(catalogue.styles), catalogue.results, catalogue.reassignments)


def list_warnings(catalogue: Catalogue, config: StyleConfig) -> list[str]:
    usage = catalogue.variances.usage
    warnings = [
        f"The vocabulary is full, so the least used values of `{kind}` share one weight, in {usage[f]:.1%} of "
        f"recent results. Raise `styles.vocabulary_limit` from {config.vocabulary_limit} ({MAX_VOCABULARY} at "
        "most), or send fewer values."
        for f, (kind, name) in enumerate(catalogue.vocabulary.features)
        if name == OTHER
    ]
    if catalogue.results and catalogue.archetypes.habits == config.habits:
        warnings += [
            f"No recent result has a number above zero in `{habit}`, which `styles.habits` names."
            for habit, amount in zip(config.habits, catalogue.archetypes.amounts[1:], strict=True)
            if not amount
        ]
    return warnings


@dataclass(frozen=True)
class Effect:
    """What one feature is worth to the average player, in log score, as `StyleModel.population` lists them.

    Attributes:
        kind: `role`, `mode`, `map`, `rank` or an extra field. Kind `intercept` is the log score of a usual match, and
            kind `length` is what a match twice as long adds.
        name: The role, mode, map or other value.
        effect: For a choice, against the usual choice of its kind. For a number, for one standard deviation of it.
        low: The lower end of a 95% interval.
        high: Its upper end.
        usage: The share of recent results that have the feature.

    >>> from squadsense_models.styles import StyleModel, simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=40, results=2000, styles=2).results)
    >>> rank = next(effect for effect in model.population() if effect.kind == "rank")
    >>> 0 < rank.low < rank.effect < rank.high
    True
    """

    kind: str
    name: str
    effect: float
    low: float
    high: float
    usage: float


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
    """How the whole population's effects moved between two times, or between two values of a field.

    Attributes:
        before: The earlier time, or the first value.
        after: The later time, or the second value.
        moves: Each has a `kind`, a `name`, a `change` in log score from `low` to `high`, and whether it is `clear`.
            The clear ones come first, and the largest of those first.

    >>> from squadsense_models.styles import StyleModel, simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=40, results=2000, styles=2).results)
    >>> [move.name for move in model.compare().moves if move.clear]
    []
    """

    before: float | str
    after: float | str
    moves: list[Move]


def list_effects(catalogue: Catalogue) -> list[Effect]:
    if not catalogue.results:
        return []
    now, vocabulary, lengths = catalogue.contrasts(), catalogue.vocabulary, catalogue.lengths
    usage = catalogue.variances.usage.round(4).tolist()
    effects = []
    for f in np.lexsort((-now.effect, vocabulary.kind_of)):
        if now.variance[f]:
            kind, name = vocabulary.features[f]
            effects.append(Effect(kind, name, *_with_interval(now.effect[f], now.variance[f]), usage[f]))
    if lengths.information > 1:
        doubling = _with_interval(lengths.slope * math.log(2), math.log(2) ** 2 / lengths.information)
        effects.insert(1, Effect("length", "twice as long", *doubling, 1.0))
    return effects


def compare_times(catalogue: Catalogue, since: float | None, until: float | None) -> Comparison | None:
    """Compare the last points of the trend at or before each time."""
    trend = catalogue.trend
    if len(trend) < 2:
        return None

    def point_at(ts: float) -> Contrasts:
        return next((point for point in reversed(trend) if point.ts <= ts), trend[0])

    settled = next((point for point in trend[:-1] if point.results >= catalogue.results / 10), trend[-2])
    before, after = settled if since is None else point_at(since), trend[-1] if until is None else point_at(until)
    return Comparison(before.ts, after.ts, list_moves(before, after, catalogue.vocabulary))


def list_moves(before: Contrasts, after: Contrasts, vocabulary: Vocabulary) -> list[Move]:
    known, moves = (before.variance > 0) & (after.variance > 0), []
    change, variance = after.effect - before.effect, after.variance + before.variance
    # A cut to one role also lowers the usual role that all are measured by, so each kind's median change is taken out.
    for kind in range(vocabulary.first_indicator, len(vocabulary.kinds)):
        if (columns := known & (vocabulary.kind_of == kind)).any():
            weights = 1 / np.sqrt(variance[columns] + 1e-4)
            change[columns] -= np.quantile(change[columns], 0.5, weights=weights, method="inverted_cdf")
    for f in np.flatnonzero(known).tolist():
        clear = abs(change[f]) > max(_CLEAR_MOVE_Z * math.sqrt(variance[f]), _MIN_MOVE)
        moves.append(Move(*vocabulary.features[f], *_with_interval(change[f], variance[f]), bool(clear)))
    return sorted(moves, key=lambda move: (not move.clear, -abs(move.change)))


def _with_interval(mean: float, variance: float, digits: int = 4) -> tuple[float, float, float]:
    margin = _Z_95 * math.sqrt(variance)
    return round(float(mean), digits), round(float(mean - margin), digits), round(float(mean + margin), digits)


@dataclass(frozen=True)
class Stage:
    """From `ts` on, the player was almost certainly of this style, which may since have merged or died."""

    ts: float
    style_id: str
    style_name: str | None
    """None once the style has dropped out of the history."""


@dataclass(frozen=True)
class PlayerStyle:
    """Who a player is now, and who they have been. The fields not listed here are as in `Assessment`.

    Attributes:
        matches: Their counted results, ever.
        progression: Their last 32 changes of style, oldest first. Each has a `ts`, a `style_id` and a `style_name`.

    >>> from squadsense_models.styles import StyleModel, simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=40, results=2000, styles=2).results)
    >>> profile = model.profile("p0")
    >>> profile.matches, profile.style_name
    (58, 'All-Star')
    """

    matches: int
    style_id: str | None
    style_name: str | None
    probability: float
    memberships: dict[str, float]
    sticky: bool
    hybrid: bool
    progression: list[Stage]
    archetype_id: str | None
    archetype_name: str | None
    archetype_probability: float


def profile_player(catalogue: Catalogue, player: Player, now: Assessment) -> PlayerStyle:
    settled = [(ts, catalogue.keys.id_of(key)) for ts, key in player.progression]
    progression = [Stage(ts, style_id, catalogue.names.get(style_id)) for ts, style_id in settled]
    style = now.style_id, now.style_name, now.probability, now.memberships, now.sticky, now.hybrid
    archetype = now.archetype_id, now.archetype_name, now.archetype_probability
    return PlayerStyle(player.matches, *style, progression, *archetype)


@dataclass(frozen=True)
class Box:
    """One box of the paper's figure 4: a player's log scores in their recent matches with one feature.

    Attributes:
        kind: `role`, `mode`, `map` or an extra field, or `overall` for all their recent matches.
        name: The role, mode, map or other value.
        matches: How many the box rests on.
        low: The lowest score within 1.5 interquartile ranges of the box.
        q1: The first quartile.
        median: The second.
        q3: The third.
        high: The highest score within 1.5 interquartile ranges of the box.
        average: What the average player would have scored in the same matches.
        p_value: Of a t-test against that average, or None with fewer than three matches.
        stars: 1, 2 or 3 for a p-value under 0.05, 0.01 or 0.001, and otherwise 0.

    >>> from squadsense_models.styles import StyleModel, simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=40, results=2000, styles=2).results)
    >>> box = model.box_plots("p0")[0]
    >>> box.kind, box.median > box.average, box.stars
    ('overall', True, 3)
    """

    kind: str
    name: str
    matches: int
    low: float
    q1: float
    median: float
    q3: float
    high: float
    average: float
    p_value: float | None
    stars: int


def make_boxes(catalogue: Catalogue, player: Player) -> list[Box]:
    vocabulary, rows = catalogue.vocabulary, decode_rows(player.window, catalogue.scales)
    present, labels = rows.dense(len(vocabulary)) != 0, [("overall", "overall"), *vocabulary.features[1:]]
    return [
        _make_box(*labels[f], rows.log_outcome[present[:, f]], rows.residual[present[:, f]])
        for f in [0, *vocabulary.sorted_columns()[vocabulary.first_indicator :]]
        if present[:, f].any()
    ]


def _make_box(kind: str, name: str, scores: Floats, residuals: Floats) -> Box:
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
    median_score: float
    """Of their matches with this choice."""
    usual_score: float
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
    """Where a player does best and worst. Each list has up to three choices of each kind, the largest first.

    Attributes:
        best: Of what they have lately played, where they beat their usual score. Each has a `kind`, a `name` and an
            `effect` in log score, with a 95% interval from `low` to `high`, which is `clear` if it leaves out zero.
        worst: The same, where they fall short of it.
        players_like_them: The strengths and weaknesses of their style, whatever they have played themselves.

    >>> from squadsense_models.styles import StyleModel, simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=40, results=2000, styles=2).results)
    >>> coaching = model.coach("p0")
    >>> coaching.worst[0].effect < 0 < coaching.best[0].effect
    True
    """

    best: list[Edge]
    worst: list[Edge]
    players_like_them: list[PeerEdge]


def coach_player(catalogue: Catalogue, player: Player, style_id: str | None) -> Coaching:
    """Fit a ridge regression to the player's own residuals, and contrast the choices of each kind."""
    vocabulary, rows = catalogue.vocabulary, decode_rows(player.window, catalogue.scales)
    x = rows.dense(len(vocabulary))
    # The prior is wider than the one for forecasts, since advice must be able to find a strength that nobody else has.
    prior = catalogue.variances.random_effects(vocabulary)[: len(vocabulary)] + catalogue.centre_prior
    prior[0] *= 100
    covariance = np.asarray(np.linalg.inv((x.T / rows.noise) @ x + np.diag(1 / prior)), float)
    weights, played = covariance @ x.T @ (rows.residual / rows.noise), (x != 0).sum(axis=0)

    best, worst, peers = [], [], []
    for kind in vocabulary.kinds[vocabulary.first_indicator :]:
        own = np.flatnonzero(vocabulary.is_kind(kind) & (played > 0))
        edges = sorted(_own_edges(vocabulary, rows, x, own, weights, covariance), key=lambda edge: edge.effect)
        best += [edge for edge in edges if edge.effect > 0][-_EDGES_OF_EACH_KIND:]
        worst += [edge for edge in edges if edge.effect < 0][:_EDGES_OF_EACH_KIND]
        peers += _peer_edges(catalogue, catalogue.keys.ids.index(style_id), kind, played) if style_id else []

    def by_size(edge: Edge | PeerEdge) -> float:
        return -abs(edge.effect)

    return Coaching(sorted(best, key=by_size), sorted(worst, key=by_size), sorted(peers, key=by_size))


def _own_edges(
    vocabulary: Vocabulary, rows: Rows, x: Floats, own: Ints, weights: Floats, covariance: Floats
) -> list[Edge]:
    """Return those of the columns `own` on which the regression, the plain residuals and the plain scores agree."""
    if len(own) < 2:
        return []
    played = x[:, own].sum(axis=0)
    contrast = np.eye(len(own)) - played / played.sum()
    effects, variances = contrast @ weights[own], (contrast @ covariance[np.ix_(own, own)] @ contrast.T).diagonal()
    usual, edges = np.median(rows.log_outcome), []
    for f, effect, variance in zip(own.tolist(), effects.tolist(), variances.tolist(), strict=True):
        there = x[:, f] != 0
        median, lead = np.median(rows.log_outcome[there]), rows.residual[there].mean() - rows.residual.mean()
        if effect * (median - usual) > 0 and effect * lead > 0:
            bounds, clear = _with_interval(effect, variance, 3), abs(effect) > _Z_95 * math.sqrt(variance)
            scores = round(float(np.exp(median)), 1), round(float(np.exp(usual)), 1)
            kind, name = vocabulary.features[f]
            edges.append(Edge(kind, name, int(there.sum()), *bounds, clear, *scores))
    return edges


def _peer_edges(catalogue: Catalogue, k: int, kind: str, played: Ints) -> list[PeerEdge]:
    """Return the choices of one kind where style k clearly differs, among those that most of its members play."""
    pool, edge = catalogue.styles[k].pool, catalogue.namer(k).edge
    clear = abs(edge) > np.maximum(_MIN_PEER_EDGE, _Z_95 / np.sqrt(pool.gram.diagonal().clip(min=1e-9)))
    columns = np.flatnonzero(catalogue.vocabulary.is_kind(kind) & clear & (pool.played > pool.played[0] / 2))
    return [
        PeerEdge(kind, catalogue.vocabulary.features[f].name, round(float(edge[f]), 3), int(played[f]))
        for f in columns[np.argsort(-abs(edge[columns]))[:_EDGES_OF_EACH_KIND]].tolist()
    ]
