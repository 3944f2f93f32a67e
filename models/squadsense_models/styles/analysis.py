"""What can be read from a model: its styles, the whole population, and one player.

Each answer is a plain dataclass that serialises to JSON as it is, so its field names are part of the HTTP API.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.config import MAX_VOCABULARY, StyleConfig
from squadsense_models.styles.features import OTHER, Flags, Floats, Ints, Vocabulary, decode_rows
from squadsense_models.styles.forecast import Assessment
from squadsense_models.styles.naming import ArchetypeNamer, format_time
from squadsense_models.styles.player import MIN_MATCHES, Player
from squadsense_models.styles.regression import Z_95, Contrasts
from squadsense_models.tables import Answers

_CLEAR_Z = 3.0  # more than for an interval, since dozens of choices are compared at once
_MIN_MOVE, _MIN_PEER_EDGE = 0.03, 0.05  # in log score
_PEER_EDGES = 6
_LONGEST_SPELL = 24  # matches over which form is taken to carry
_CERTAIN_MEMBER = 0.95  # the probability of their style, for its other members to count as evidence on a player
_FALSE_TIP_RATE = 0.05  # the share of players with no strength or weakness who are given a tip all the same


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
        size: How many players have it in their profile.
        weights: What each feature adds to a member's log score, against the average player's. The intercept's is for a
            usual match, and each choice's is against the usual choice of its kind.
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
        size: How many players have it in their profile.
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


def summarise_styles(catalogue: Catalogue, sizes: Mapping[str, int]) -> list[StyleSummary]:
    vocabulary, summaries = catalogue.vocabulary, []
    absent = {name for name, gain in zip(vocabulary.numeric, catalogue.gain[1:], strict=True) if not gain}
    for k, (id_, style) in enumerate(zip(catalogue.keys.ids, catalogue.styles, strict=True)):
        namer = catalogue.namer(k)
        weights = [weight for weight in label_weights(namer.edge, vocabulary) if weight.kind not in absent]
        summaries.append(StyleSummary(id_, style.name, sizes[id_], weights, namer.describe(style.traits)))
    return sorted(summaries, key=lambda summary: -summary.size)


def summarise_archetypes(catalogue: Catalogue, sizes: Mapping[str, int]) -> list[ArchetypeSummary]:
    archetypes, vocabulary, summaries = catalogue.archetypes, catalogue.vocabulary, []
    for k, (id_, archetype) in enumerate(zip(archetypes.keys.ids, archetypes.living, strict=True)):
        shares = archetype.sums.picked / archetype.sums.mass
        commonest = [f for f in np.argsort(-shares, kind="stable")[:8].tolist() if shares[f] >= 0.01]
        picks = {vocabulary.features[f].name: round(float(shares[f]), 3) for f in commonest}
        description = ArchetypeNamer(archetypes, k, vocabulary).describe()
        summaries.append(ArchetypeSummary(id_, archetype.name, sizes[id_], description, picks))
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
    kinds = dict(zip(catalogue.vocabulary.kinds, catalogue.vocabulary.sum_by_kind(usage), strict=True))
    habits = dict(zip(catalogue.archetypes.habits, catalogue.archetypes.amounts[1:], strict=True))
    return warnings + [
        f"No recent result has a usable value of `{field}`, which `styles.{setting}` names."
        for setting, uses in (("categorical", kinds), ("numeric", kinds), ("habits", habits))
        for field in getattr(config, setting)
        if catalogue.results and uses.get(field) == 0
    ]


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
    """Compare the last points of the trend at or before each time, unless there are no results between them."""
    trend = catalogue.trend
    if len(trend) < 2:
        return None

    def point_at(ts: float) -> Contrasts:
        return next((point for point in reversed(trend) if point.ts <= ts), trend[0])

    after = trend[-1] if until is None else point_at(until)
    settled = next(point for point in trend if point.results >= after.results / 10)
    before = settled if since is None else point_at(since)
    if before.results >= after.results:
        return None
    return Comparison(before.ts, after.ts, list_moves(before, after, catalogue.vocabulary))


def explain_no_comparison(catalogue: Catalogue) -> str:
    times = [format_time(point.ts) for point in catalogue.trend]
    known = f" The weights are known from {times[0]} to {times[-1]}." if len(times) > 1 else ""
    return f"Too few results lie between those times, so there is nothing to compare.{known}"


def list_moves(before: Contrasts, after: Contrasts, vocabulary: Vocabulary) -> list[Move]:
    known, moves = (before.variance > 0) & (after.variance > 0), []
    change, variance = after.effect - before.effect, after.variance + before.variance
    # A cut to one role also lowers the usual role that all are measured by, so each kind's median change is taken out.
    for kind in range(vocabulary.first_indicator, len(vocabulary.kinds)):
        if (columns := known & (vocabulary.kind_of == kind)).any():
            weights = 1 / np.sqrt(variance[columns] + 1e-4)
            change[columns] -= np.quantile(change[columns], 0.5, weights=weights, method="inverted_cdf")
    for f in np.flatnonzero(known).tolist():
        clear = abs(change[f]) > max(_CLEAR_Z * math.sqrt(variance[f]), _MIN_MOVE)
        moves.append(Move(*vocabulary.features[f], *_with_interval(change[f], variance[f]), bool(clear)))
    return Answers(sorted(moves, key=lambda move: (not move.clear, -abs(move.change))))


def _with_interval(mean: float, variance: float, digits: int = 4) -> tuple[float, float, float]:
    margin = Z_95 * math.sqrt(variance)
    return round(float(mean), digits), round(float(mean - margin), digits), round(float(mean + margin), digits)


@dataclass(frozen=True)
class Stage:
    """From `ts` on, the player was of this style, which may since have merged or died."""

    ts: float
    style_id: str
    style_name: str | None
    """What it was called then, or None once it has dropped out of the history."""
    settled: bool = True
    """False for a last stage that is likely, but not yet almost certain."""


@dataclass(frozen=True)
class PlayerStyle:
    """Who a player is now, and who they have been. The fields not listed here are as in `Assessment`.

    Attributes:
        matches: Their counted results, ever.
        memberships: The likeliest first. It is empty until their fifth match.
        progression: Their last 32 changes of style, oldest first, and ending in `style_id`. Each has a `ts`, a
            `style_id`, a `style_name`, and whether it is `settled`.
        name: What to show for their id, if a result gave it.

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
    name: str | None


def profile_player(catalogue: Catalogue, player: Player, now: Assessment, tenure: int) -> PlayerStyle:
    ranked = sorted(now.memberships.items(), key=lambda item: (-item[1], item[0] != now.style_id))
    keys, memberships = catalogue.keys, dict(ranked if player.matches >= MIN_MATCHES else ())
    stages = [Stage(ts, keys.id_of(key), catalogue.name_at(key, ts)) for ts, key in player.progression]
    if now.style_id:
        key = keys.living[keys.ids.index(now.style_id)]
        if stages and keys.index.get(player.settled_in) == keys.index[key]:
            stages[-1] = Stage(stages[-1].ts, now.style_id, now.style_name)
        else:
            stages = stages[:-1] if catalogue.has_moved_under(player, key, tenure) else stages
            stages.append(Stage(player.ts or catalogue.ts, now.style_id, now.style_name, settled=False))
    style = now.style_id, now.style_name, now.probability, memberships, now.sticky, now.hybrid
    archetype = now.archetype_id, now.archetype_name, now.archetype_probability
    return PlayerStyle(player.matches, *style, stages, *archetype, player.name)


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
        average: The average player's median in the same matches, which is this one's less `lead`.
        lead: How far their log scores were above the average player's in the same matches, on the mean.
        p_value: Of a t-test of that lead, or None with fewer than three matches.
        stars: 1, 2 or 3 for a p-value under 0.05, 0.01 or 0.001, and otherwise 0. `lead` says which way.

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
    lead: float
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
    lead, spread = residuals.mean(), max(residuals.std(ddof=len(scores) > 1), 1e-3)
    marks = (min(inside.min(), q1), q1, median, q3, max(inside.max(), q3), median - lead, lead)
    low, q1, median, q3, high, average, lead = (round(float(mark), 3) for mark in marks)
    p_value = _two_sided_p(lead / spread * math.sqrt(len(scores)), len(scores) - 1) if len(scores) >= 3 else None
    stars = 0 if p_value is None else sum(p_value < level for level in (0.05, 0.01, 0.001))
    return Box(kind, name, len(scores), low, q1, median, q3, high, average, lead, p_value, stars)


def _two_sided_p(t: float, degrees_of_freedom: int) -> float:
    from scipy.special import stdtr  # a quarter of a second to import, which a worker has no need to spend

    return float(f"{2 * stdtr(degrees_of_freedom, -abs(t)):.3g}")


@dataclass(frozen=True)
class Edge:
    """How much better a player does with one role, mode or map than in their other matches, in log score.

    What everyone gains there is taken out, so a map that is generous to all is nobody's strength.
    """

    kind: str
    name: str
    matches: int
    effect: float
    low: float
    high: float
    """`low` to `high` is a 95% interval."""
    clear: bool
    """Whether it is beyond chance, allowing for how many choices were tested. Only such edges are listed."""
    median_score: float
    """Of their matches with this choice."""
    usual_score: float
    """The median of all their recent matches."""
    with_style: bool
    """Whether their own matches only point this way, and it takes those of their style's other members to be sure."""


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
    """Where a player clearly does best and worst, the largest first. Where nothing is clear, the lists are empty.

    Attributes:
        best: Of what they have lately played, where they do better than in their other matches. Each has a `kind`, a
            `name` and an `effect` in log score, with a 95% interval from `low` to `high`.
        worst: The same, where they do worse.
        players_like_them: The strengths and weaknesses of their style, whatever they have played themselves.
        summary: What was tested and found, in a sentence or two.

    >>> from squadsense_models.styles import StyleModel, simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=40, results=2000, styles=2).results)
    >>> model.coach("p0").summary[:19]
    'It is too early to '
    """

    best: list[Edge]
    worst: list[Edge]
    players_like_them: list[PeerEdge]
    summary: str


def coach_player(catalogue: Catalogue, player: Player, profile: PlayerStyle) -> Coaching:
    """Test each choice against the player's other matches, with Bonferroni's allowance for the number of tests."""
    vocabulary, rows = catalogue.vocabulary, decode_rows(player.window, catalogue.scales)
    x = rows.dense(len(vocabulary))
    played, usual, edges = (x != 0).sum(axis=0), np.median(rows.log_outcome), []
    is_choice = (vocabulary.kind_of >= vocabulary.first_indicator) & [name != OTHER for _, name in vocabulary.features]
    tested = np.flatnonzero(is_choice & (np.minimum(played, player.rows - played) >= MIN_MATCHES)).tolist()
    k = catalogue.keys.ids.index(profile.style_id) if profile.style_id and len(catalogue.styles) > 1 else None

    def is_clear(effect: float, variance: float) -> bool:
        return _two_sided_p(effect / math.sqrt(variance), player.rows - 2) < _FALSE_TIP_RATE / len(tested)

    for f in tested:
        there = x[:, f] != 0
        own, median = _compare_means(rows.residual, there), np.median(rows.log_outcome[there])
        effect, variance = own
        if with_style := not is_clear(*own):
            if k is None or profile.probability < _CERTAIN_MEMBER:
                continue
            effect, variance = _pool_with_style(catalogue, k, f, x, *own)
        if is_clear(effect, variance) and effect * own[0] > 0 and effect * (median - usual) > 0:
            scores = round(float(np.exp(median)), 1), round(float(np.exp(usual)), 1)
            kind, name = vocabulary.features[f]
            bounds = _with_interval(effect, variance, 3)
            edges.append(Edge(kind, name, int(played[f]), *bounds, True, *scores, with_style))
    edges.sort(key=lambda edge: -abs(edge.effect))

    if not tested:
        summary = f"It is too early to tell: a choice needs {MIN_MATCHES} matches with it, and as many without."
    elif not edges:
        summary = f"It is too early to tell: of {len(tested)} choices tested, none stands out by more than chance."
    else:
        summary = (
            f"Of {len(tested)} choices tested, these stand out by more than chance. Each is set against their other "
            "recent matches, after taking out what everyone gains there."
        )
    peers = [] if k is None else _peer_edges(catalogue, k, is_choice, played)
    return Coaching([e for e in edges if e.effect > 0], [e for e in edges if e.effect < 0], peers, summary)


def _compare_means(residuals: Floats, there: Flags) -> tuple[float, float]:
    """Return how far the residuals' mean is higher `there` than elsewhere, and the variance of that."""
    sides = residuals[there], residuals[~there]
    # A few matches can agree by luck, so neither side is taken to be steadier than the two together.
    pooled = sum(side.var() * len(side) for side in sides) / (len(there) - 2) + 1e-6
    variance = sum(max(side.var(ddof=1), pooled) / len(side) for side in sides)
    # Bartlett's formula. Where picks and form both run in spells, a spell is worth fewer matches than it has.
    spells = float(2 * _autocorrelate(there - there.mean()) @ _autocorrelate(residuals - residuals.mean()))
    return sides[0].mean() - sides[1].mean(), variance * (1 + max(spells, 0))


def _autocorrelate(series: Floats) -> Floats:
    products = np.correlate(series, series, "full")[len(series) - 1 :]
    return np.divide(products[1 : min(len(series) // 4, _LONGEST_SPELL) + 1], float(products[0]) + 1e-9)


def _pool_with_style(
    catalogue: Catalogue, k: int, f: int, x: Floats, effect: float, variance: float
) -> tuple[float, float]:
    """Weigh a player's own effect of choice f with what style k would show in the same matches `x`."""
    there, expected = x[:, f] != 0, x @ (catalogue.centres[k] - catalogue.average)
    between_members = catalogue.variances.random_effects(catalogue.vocabulary)[f]
    prior = between_members + 1 / max(catalogue.styles[k].pool.gram[f, f], 1e-9)
    own_share = prior / (prior + variance)
    return own_share * effect + (1 - own_share) * (
        expected[there].mean() - expected[~there].mean()
    ), own_share * variance


def _peer_edges(catalogue: Catalogue, k: int, is_choice: Flags, played: Ints) -> list[PeerEdge]:
    """Return the choices where style k differs most clearly, among those that most of its members play."""
    pool, edge = catalogue.styles[k].pool, catalogue.namer(k).edge
    clear = abs(edge) > np.maximum(_MIN_PEER_EDGE, _CLEAR_Z / np.sqrt(pool.gram.diagonal().clip(min=1e-9)))
    columns = np.flatnonzero(is_choice & clear & (pool.played > pool.played[0] / 2))
    features = catalogue.vocabulary.features
    return [
        PeerEdge(features[f].kind, features[f].name, round(float(edge[f]), 3), int(played[f]))
        for f in columns[np.argsort(-abs(edge[columns]))[:_PEER_EDGES]].tolist()
    ]
