"""What can be read from a model: its styles, the whole population, and one player.

Each answer is a plain dataclass that serialises to JSON as it is, so its field names are part of the HTTP API.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from squadsense_models.styles.catalogue import Catalogue, StyleChange
from squadsense_models.styles.config import MAX_VOCABULARY, StyleConfig
from squadsense_models.styles.features import OTHER, Flags, Floats, Ints, Vocabulary, decode_rows
from squadsense_models.styles.forecast import Forecast, Match, forecast_matches
from squadsense_models.styles.matchmaking import Lineup, Request, make_lineup
from squadsense_models.styles.naming import ArchetypeNamer, format_time
from squadsense_models.styles.player import MIN_MATCHES, Player
from squadsense_models.styles.regression import Z_95, Contrasts
from squadsense_models.styles.win_rates import WinRate, WinTally
from squadsense_models.tables import Answers

_PLAYERS_AT_ONCE = 1000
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
    """`low` to `high` is a 95% interval, widened for the number of choices among which this one stood out."""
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


class StyleView:
    """A catalogue and some players, and all that can be read from them. `StyleModel` adds the learning."""

    def __init__(self, config: StyleConfig, catalogue: Catalogue | None, players: dict[str, Player]) -> None:
        self.config, self.catalogue, self.players = config, catalogue or Catalogue.start(config), players
        self.catalogue.check_settings(config)
        self._kalman = self.catalogue.regression.start_filter()

    def styles(self, sizes: Mapping[str, int] | None = None) -> Answers[StyleSummary]:
        """Return the living styles, largest first. `sizes`, by id, stands in for a count of the `players`."""
        catalogue, vocabulary, sizes = self.catalogue, self.catalogue.vocabulary, sizes or self._count_members()
        absent = {name for name, gain in zip(vocabulary.numeric, catalogue.gain[1:], strict=True) if not gain}
        summaries = []
        for k, (id_, style) in enumerate(zip(catalogue.keys.ids, catalogue.styles, strict=True)):
            namer = catalogue.namer(k)
            weights = [weight for weight in label_weights(namer.edge, vocabulary) if weight.kind not in absent]
            summaries.append(StyleSummary(id_, style.name, sizes[id_], weights, namer.describe(style.traits)))
        return Answers(sorted(summaries, key=lambda summary: -summary.size))

    def archetypes(self, sizes: Mapping[str, int] | None = None) -> Answers[ArchetypeSummary]:
        """Return the living archetypes, largest first. `sizes` is as for `styles`."""
        archetypes, vocabulary = self.catalogue.archetypes, self.catalogue.vocabulary
        sizes, summaries = sizes or self._count_members(), []
        for k, (id_, archetype) in enumerate(zip(archetypes.keys.ids, archetypes.living, strict=True)):
            shares = archetype.sums.picked / archetype.sums.mass
            commonest = [f for f in np.argsort(-shares, kind="stable")[:8].tolist() if shares[f] >= 0.01]
            picks = {vocabulary.features[f].name: round(float(shares[f]), 3) for f in commonest}
            description = ArchetypeNamer(archetypes, k, vocabulary).describe()
            summaries.append(ArchetypeSummary(id_, archetype.name, sizes[id_], description, picks))
        return Answers(sorted(summaries, key=lambda summary: -summary.size))

    def members(self, group_id: str) -> list[str]:
        """Return the ids of the `players` whose `profile` has this style or archetype, with most matches first."""
        living, profiles = self.resolve(group_id), zip(self.players, self.profiles(), strict=True)
        found = [id_ for id_, each in profiles if living and living in (each.style_id, each.archetype_id)]
        return sorted(found, key=lambda id_: (-self.players[id_].matches, id_))

    def population(self) -> Answers[Effect]:
        """Return what each choice is worth to the average player, by kind, and the most generous of each first."""
        now, vocabulary, lengths = self.catalogue.contrasts(), self.catalogue.vocabulary, self.catalogue.lengths
        usage = self.catalogue.variances.usage.round(4).tolist()
        effects = Answers[Effect](())
        for f in np.lexsort((-now.effect, vocabulary.kind_of)):
            if now.variance[f]:
                kind, name = vocabulary.features[f]
                effects.append(Effect(kind, name, *_with_interval(now.effect[f], now.variance[f]), usage[f]))
        if lengths.information > 1:
            doubling = _with_interval(lengths.slope * math.log(2), math.log(2) ** 2 / lengths.information)
            effects.insert(1, Effect("length", "twice as long", *doubling, 1.0))
        return effects

    def win_rates(self) -> Answers[WinRate]:
        """Return how often each choice and each archetype won. It is empty unless results say who won."""
        tally = WinTally(self.catalogue)
        for page in _paginate(list(self.players)):
            tally.add([self.players[id_] for id_ in page], [each.archetype_id for each in self.profiles(page)])
        return Answers(tally.rates())

    def compare(self, since: float | None = None, until: float | None = None) -> Comparison | None:
        """Return how `population` moved between two values of `ts`, or None if too few results lie between them.

        By default it compares the time when a tenth of the results had come with the present.
        """
        if not (trend := self.catalogue.trend):
            return None

        def point_at(ts: float) -> Contrasts:
            return next((point for point in reversed(trend) if point.ts <= ts), trend[0])

        after = trend[-1] if until is None else point_at(until)
        settled = next(point for point in trend if point.results >= after.results / 10)
        before = settled if since is None else point_at(since)
        if before.results >= after.results:
            return None
        return Comparison(before.ts, after.ts, list_moves(before, after, self.catalogue.vocabulary))

    def explain_no_comparison(self) -> str:
        times = [format_time(point.ts) for point in self.catalogue.trend]
        known = f" The weights are known from {times[0]} to {times[-1]}." if len(times) > 1 else ""
        return f"Too few results lie between those times, so there is nothing to compare.{known}"

    def warnings(self) -> list[str]:
        """Return warnings about the settings and the input, each with what to change."""
        catalogue, vocabulary, usage = self.catalogue, self.catalogue.vocabulary, self.catalogue.variances.usage
        warnings = [
            f"The vocabulary is full, so the least used values of `{kind}` share one weight, in {usage[f]:.1%} of "
            f"recent results. Raise `styles.vocabulary_limit` from {self.config.vocabulary_limit} ({MAX_VOCABULARY} at "
            "most), or send fewer values."
            for f, (kind, name) in enumerate(vocabulary.features)
            if name == OTHER
        ]
        kinds = dict(zip(vocabulary.kinds, vocabulary.sum_by_kind(usage), strict=True))
        habits = dict(zip(catalogue.archetypes.habits, catalogue.archetypes.amounts[1:], strict=True))
        return warnings + [
            f"No recent result has a usable value of `{field}`, which `styles.{setting}` names."
            for setting, uses in (("categorical", kinds), ("numeric", kinds), ("habits", habits))
            for field in getattr(self.config, setting)
            if catalogue.results and uses.get(field) == 0
        ]

    def history(self) -> Answers[StyleChange]:
        """Return the last 500 births, merges and deaths, oldest first."""
        return Answers(self.catalogue.history)

    def resolve(self, style_id: str) -> str | None:
        """Return the living style or archetype that an id now stands for, or None if it died or never was."""
        return self.catalogue.living_ids.get(style_id)

    def health(self) -> Health:
        """Return how well the model has lately been forecasting."""
        catalogue, record = self.catalogue, self.catalogue.record
        rmse, baseline = (
            round(math.sqrt(squares / record.results), 4) if record.results else None
            for squares in (record.model_squares, record.baseline_squares)
        )
        moved_share = round(record.moved, 4)
        return Health(rmse, baseline, moved_share, len(catalogue.styles), catalogue.results, catalogue.reassignments)

    def profile(self, player_id: str) -> PlayerStyle:
        """Return a player's style, judged against today's catalogue. Raises KeyError if they are not in `players`."""
        return self.profiles([player_id])[0]

    def profiles(self, player_ids: Iterable[str] | None = None) -> Answers[PlayerStyle]:
        """Return the `profile` of each of these players, or of all. Every size and list of members comes from these."""
        ids = list(self.players if player_ids is None else player_ids)
        profiles = Answers[PlayerStyle]((), lambda: ({"player_id": id_} for id_ in ids))
        for page in _paginate(ids):
            matches = [Match(self.catalogue.refresh_player(self.players[id_])) for id_ in page]
            profiles += map(self._make_profile, matches, forecast_matches(self.catalogue, self._kalman, matches))
        return profiles

    def coach(self, player_id: str) -> Coaching:
        """Return the choices with which a player clearly does best and worst. Raises KeyError as `profile` does."""
        from scipy.special import stdtrit  # a quarter of a second to import, which a worker has no need to spend

        catalogue, vocabulary, profile = self.catalogue, self.catalogue.vocabulary, self.profile(player_id)
        rows = decode_rows(self._find(player_id).window, catalogue.scales)
        x = rows.dense(len(vocabulary))
        played, usual, edges = (x != 0).sum(axis=0), np.median(rows.log_outcome), []
        is_choice = np.any(list(map(vocabulary.is_kind, vocabulary.kinds[vocabulary.first_indicator :])), axis=0)
        tested = np.flatnonzero(is_choice & (np.minimum(played, len(x) - played) >= MIN_MATCHES)).tolist()
        k = catalogue.keys.ids.index(profile.style_id) if profile.style_id and len(catalogue.styles) > 1 else None
        for f in tested:
            # Bonferroni's allowance. It widens the interval too, since a choice is listed for having stood out.
            t = stdtrit(len(x) - 2, 1 - _FALSE_TIP_RATE / 2 / len(tested))
            there = x[:, f] != 0
            own, median = _compare_means(rows.residual, there), np.median(rows.log_outcome[there])
            effect, variance = own
            with_style = effect**2 <= t**2 * variance and profile.probability >= _CERTAIN_MEMBER
            if with_style and k is not None:
                effect, variance = _pool_with_style(catalogue, k, f, x, *own)
            if effect**2 > t**2 * variance and effect * own[0] > 0 and effect * (median - usual) > 0:
                scores = round(float(np.exp(median)), 1), round(float(np.exp(usual)), 1)
                bounds = _with_interval(effect, variance, t, digits=3)
                kind, name = vocabulary.features[f]
                edges.append(Edge(kind, name, int(played[f]), *bounds, True, *scores, bool(with_style)))
        edges.sort(key=lambda edge: -abs(edge.effect))

        if not tested:
            summary = f"It is too early to tell: a choice needs {MIN_MATCHES} matches with it, and as many without."
        elif not edges:
            summary = f"It is too early to tell: of {len(tested)} choices tested, none stands out by more than chance."
        else:
            summary = (
                f"Of {len(tested)} choices tested, these stand out by more than chance. Each is set against their "
                "other recent matches, after taking out what everyone gains there."
            )
        peers = [] if k is None else _peer_edges(catalogue, k, is_choice, played)
        return Coaching([e for e in edges if e.effect > 0], [e for e in edges if e.effect < 0], peers, summary)

    def box_plots(self, player_id: str) -> Answers[Box]:
        """Return a player's recent log scores: overall, and for each role, mode and map that they have played."""
        catalogue, vocabulary = self.catalogue, self.catalogue.vocabulary
        rows = decode_rows(catalogue.refresh_player(self.players[player_id]).window, catalogue.scales)
        present, labels = rows.dense(len(vocabulary)) != 0, [("overall", "overall"), *vocabulary.features[1:]]
        return Answers(
            _make_box(*labels[f], rows.log_outcome[present[:, f]], rows.residual[present[:, f]])
            for f in [0, *vocabulary.sorted_columns()[vocabulary.first_indicator :]]
            if present[:, f].any()
        )

    def balance(
        self,
        player_ids: Sequence[str],
        *,
        mode: str | None = None,
        map: str | None = None,
        teams: int = 2,
        parties: Sequence[Sequence[str]] = (),
        ratings: Mapping[str, float] | None = None,
        skill: Mapping[str, float] | None = None,
        skill_scale: float = 400.0,
    ) -> Lineup:
        """Split players into teams with even chances of winning, whose sizes differ by one at most.

        Args:
            player_ids: Who is playing. One whom the model does not know counts as average.
            mode: The mode to be played, if it is known.
            map: The map to be played, if it is known.
            teams: How many teams to make.
            parties: Groups of players, each of which must be in one team.
            ratings: Expected scores, by id, to use for players with under five matches.
            skill: The game's own ratings, by id. If it is given, it decides the balance.
            skill_scale: The lead in a team's mean `skill` that gives it odds of ten to one. The default is Elo's.

        Raises:
            ValueError: A player is listed twice, a rating is unusable, or no such teams can be made.
        """
        venue = {kind: " ".join(name.split()).casefold() for kind, name in (("mode", mode), ("map", map)) if name}
        request = Request(player_ids, venue, teams, parties, ratings or {}, skill or {}, skill_scale)
        return make_lineup(self.catalogue, self._kalman, [self._find(id_) for id_ in player_ids], request)

    def _find(self, player_id: str) -> Player:
        """Return a player in today's vocabulary, or a newcomer."""
        return self.catalogue.refresh_player(self.players.get(player_id) or Player())

    def _make_profile(self, match: Match, forecast: Forecast) -> PlayerStyle:
        catalogue, keys, player = self.catalogue, self.catalogue.keys, match.player
        now, key = forecast.assessment, forecast.style.key
        ranked = sorted(now.memberships.items(), key=lambda item: (-item[1], item[0] != now.style_id))
        memberships = dict(ranked if player.matches >= MIN_MATCHES else ())
        stages = [Stage(ts, keys.id_of(each), catalogue.name_at(each, ts)) for ts, each in player.progression]
        if now.style_id and stages and keys.index.get(player.settled_in) == keys.index[key]:
            stages[-1] = Stage(stages[-1].ts, now.style_id, now.style_name)
        elif now.style_id:
            stages = stages[:-1] if catalogue.has_moved_under(player, key, forecast.tenure) else stages
            stages.append(Stage(player.ts or catalogue.ts, now.style_id, now.style_name, settled=False))
        style = now.style_id, now.style_name, now.probability, memberships, now.sticky, now.hybrid
        archetype = now.archetype_id, now.archetype_name, now.archetype_probability
        return PlayerStyle(player.matches, *style, stages, *archetype, player.name)

    def _count_members(self) -> Counter[str]:
        return Counter(filter(None, (id_ for each in self.profiles() for id_ in (each.style_id, each.archetype_id))))


def _paginate(ids: list[str]) -> Iterable[list[str]]:
    return (ids[first : first + _PLAYERS_AT_ONCE] for first in range(0, len(ids), _PLAYERS_AT_ONCE))


def label_weights(weights: Floats, vocabulary: Vocabulary) -> list[Weight]:
    return [Weight(*vocabulary.features[f], round(float(weights[f]), 4)) for f in vocabulary.sorted_columns()]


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


def _with_interval(mean: float, variance: float, z: float = Z_95, digits: int = 4) -> tuple[float, float, float]:
    margin = z * math.sqrt(variance)
    return round(float(mean), digits), round(float(mean - margin), digits), round(float(mean + margin), digits)


def _make_box(kind: str, name: str, scores: Floats, residuals: Floats) -> Box:
    from scipy.special import stdtr

    count, (q1, median, q3) = len(scores), np.percentile(scores, [25, 50, 75])
    inside = scores[(scores >= q1 - 1.5 * (q3 - q1)) & (scores <= q3 + 1.5 * (q3 - q1))]
    lead, spread = residuals.mean(), max(residuals.std(ddof=count > 1), 1e-3)
    marks = (min(inside.min(), q1), q1, median, q3, max(inside.max(), q3), median - lead, lead)
    low, q1, median, q3, high, average, lead = (round(float(mark), 3) for mark in marks)
    p_value = float(f"{2 * stdtr(count - 1, -abs(lead) / spread * math.sqrt(count)):.3g}") if count >= 3 else None
    stars = 0 if p_value is None else sum(p_value < level for level in (0.05, 0.01, 0.001))
    return Box(kind, name, count, low, q1, median, q3, high, average, lead, p_value, stars)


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
    styles_effect = expected[there].mean() - expected[~there].mean()
    between_members = catalogue.variances.random_effects(catalogue.vocabulary)[f]
    prior = between_members + 1 / max(catalogue.styles[k].pool.gram[f, f], 1e-9)
    own_share = prior / (prior + variance)
    return own_share * effect + (1 - own_share) * styles_effect, own_share * variance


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
