"""Match results with planted styles, in the shape of the paper's Battlefield 3 data."""

from dataclasses import dataclass

import numpy as np

from squadsense_models.records import MatchResult
from squadsense_models.styles.features import Flags, Float32s, Floats, Ints

ROLES = ("assault", "support", "recon", "engineer", "tank", "jeep", "helicopter", "boat", "jet")
MODES = (
    "conquest", "rush", "deathmatch", "domination", "breakthrough", "capture", "escort", "frontline", "hardpoint",
    "gun master", "king of the hill", "last stand", "sabotage", "scavenger", "siege", "skirmish", "survival",
)  # fmt: skip
MAPS = (
    "metro", "bazaar", "canals", "airfield", "border", "bridge", "canyon", "citadel", "coast", "dam", "delta",
    "depot", "docks", "dunes", "factory", "fjord", "glacier", "harbour", "highway", "island", "jungle", "marsh",
    "mine", "oasis", "palace", "quarry", "refinery", "ridge", "tower", "village",
)  # fmt: skip

# Columns of the design: the intercept, rank, then the indicators.
_ROLES = slice(2, 2 + len(ROLES))
_MODES = slice(_ROLES.stop, _ROLES.stop + len(MODES))
_MAPS = slice(_MODES.stop, _MODES.stop + len(MAPS))
_FEATURES = _MAPS.stop
_MAIN_EDGE = 0.4
_LOBBY_SIZE = 8
_FIRST_TS = 1_700_000_000.0
_MATCH_S = 30.0


@dataclass(frozen=True)
class Simulation:
    """Simulated results and the truth behind them. Planted styles are numbered from 0.

    Attributes:
        results: In order of `ts`.
        true_styles: The style behind each result. For a hybrid it is the first of their two.
        true_log_scores: Each result's log score before noise, which no model can beat as a forecast.
        hybrids: By id, the two styles of each player who plays halfway between them.
        switchers: By id, the old style and the new of each player who changes in mid-career.

    >>> simulation = simulate_results(players=20, results=200, styles=2, hybrids=0, switchers=0)
    >>> sorted(set(simulation.true_styles.tolist())), simulation.hybrids
    ([0, 1], {})
    """

    results: list[MatchResult]
    true_styles: Ints
    true_log_scores: Floats
    hybrids: dict[str, tuple[int, int]]
    switchers: dict[str, tuple[int, int]]


def simulate_results(
    *,
    players: int = 1221,
    results: int = 515_605,
    styles: int = 12,
    seed: int = 0,
    noise: float = 0.78,
    hybrids: float = 0.07,
    switchers: float = 0.05,
    strength: float = 1.0,
    individuality: float = 0.03,
    skill: float = 0.0,
    mains: float = 0.0,
    length_effect: float = 0.0,
) -> Simulation:
    """Simulate a season, in which players join, rank up and leave, and some play far more than others.

    Every result counts under the default settings. The default size is that of the paper's data.

    Args:
        players: How many play. Their ids are `p0`, `p1` and so on.
        results: How many results they make between them.
        styles: How many to plant. With 0 or 1, players differ only by degrees.
        seed: The same arguments give the same season.
        noise: The standard deviation of a log score round its true value.
        hybrids: The share of players who play halfway between two styles.
        switchers: The share who change style in mid-career.
        strength: Scales the styles' weights.
        individuality: The standard deviation of each player's own weights round their style's.
        skill: The standard deviation of players' levels.
        mains: If above 0, each style is instead a role of its own. Its players pick that role in this share of their
            matches, and their log score there is higher by 0.4 times `strength`.
        length_effect: The power of a match's length in its scores.

    Raises:
        ValueError: An argument is out of range.

    >>> result = simulate_results(players=10, results=100).results[0]
    >>> result.match_id, result.ts
    ('m0', 1700000000.0)
    """
    if players < 1 or results < 1 or styles < 0:
        raise ValueError("a simulation needs at least one player, at least one result, and zero or more styles")
    if min(noise, hybrids, switchers, strength, individuality, skill, mains) < 0 or hybrids + switchers > 1:
        raise ValueError("no setting of a simulation can be negative, and hybrids plus switchers cannot exceed 1")
    if mains and not (mains <= 1 and 2 <= styles <= len(ROLES)):
        raise ValueError(f"a simulation with mains needs a share of 1 at most, and from 2 to {len(ROLES)} styles")
    rng = np.random.default_rng(seed)
    who, progress = _draw_careers(rng, players, results)
    match = _number_matches(who)
    rank, x = _draw_choices(rng, players, who, progress, match)

    centres = strength * _draw_centres(rng, styles)
    count = len(centres)
    first = rng.choice(count, players, p=rng.dirichlet(np.full(count, 6.0)))
    second = (first + rng.integers(1, max(count, 2), players)) % count
    lot = rng.random(players) if count > 1 else np.full(players, np.inf)
    is_hybrid, is_switcher = lot < hybrids, (hybrids <= lot) & (lot < hybrids + switchers)
    switched = is_switcher[who] & (progress > rng.uniform(0.3, 0.7, players)[who])
    style = np.where(switched, second[who], first[who])
    partner = np.where(is_hybrid[who], second[who], style)

    extra_rng = np.random.default_rng([seed, 1])  # apart, so that these settings leave the rest of a season as it is
    if mains:
        centres = np.eye(count, _FEATURES, _ROLES.start) * strength * _MAIN_EDGE
        main = np.where(extra_rng.random(results) < 0.5, style, partner)
        role = np.where(extra_rng.random(results) < mains, main, (main + extra_rng.integers(1, count, results)) % count)
        x[_ROLES] = np.arange(len(ROLES))[:, None] == role

    shared = np.concatenate([[7.9, 0.15], rng.normal(0, 0.15, _FEATURES - 2)])
    own = rng.normal(0, individuality, (players, _FEATURES))
    own[:, 0] += extra_rng.normal(0, skill, players)
    luck, duration = rng.normal(0, noise, results), rng.integers(420, 1500, match[-1] + 1)[match]
    truth = length_effect * np.log(duration / 900)
    for f in range(_FEATURES):
        truth += x[f] * (shared[f] + (centres[style, f] + centres[partner, f]) / 2 + own[who, f])
    score = np.maximum(np.exp(truth + luck).round(), 101)

    def pairs(chosen: Flags) -> dict[str, tuple[int, int]]:
        return {f"p{j}": (int(first[j]), int(second[j])) for j in np.flatnonzero(chosen)}

    made = _make_results(who, match, score, rank, duration, x)
    return Simulation(made, style, truth, pairs(is_hybrid), pairs(is_switcher))


def _draw_careers(rng: np.random.Generator, players: int, results: int) -> tuple[Ints, Floats]:
    """Return who plays each result, in order of time, and how far through their career they are (0 to 1)."""
    activity = rng.lognormal(0, 0.9, players)
    who = rng.choice(players, results, p=activity / activity.sum())
    who[:players] = np.arange(players)[:results]
    joins = np.maximum(rng.uniform(-0.4, 0.4, players), 0)
    leaves = np.minimum(rng.uniform(0.6, 1.6, players), 1)
    progress = rng.random(results)
    order = np.argsort(joins[who] + progress * (leaves - joins)[who])
    return who[order], progress[order]


def _number_matches(who: Ints) -> Ints:
    """Number the matches: a lobby closes when it is full or one of its players comes round again."""
    match, lobby, numbers = 0, set[int](), []
    for player in who.tolist():
        if player in lobby or len(lobby) == _LOBBY_SIZE:
            match, lobby = match + 1, set()
        lobby.add(player)
        numbers.append(match)
    return np.array(numbers)


def _draw_choices(
    rng: np.random.Generator, players: int, who: Ints, progress: Floats, match: Ints
) -> tuple[Floats, Float32s]:
    """Return ranks (M,) and the transposed design (F, M). Players have favourite roles; a mode has its own maps."""
    results, matches = len(who), match[-1] + 1
    column = np.arange(results)
    x = np.zeros((_FEATURES, results), np.float32)
    rank = np.floor(rng.uniform(1, 60, players)[who] + progress * rng.uniform(10, 80, players)[who])
    x[0], x[1] = 1, (rank - 50) / 25

    taste = rng.dirichlet(np.full(len(ROLES), 2.0), players).cumsum(axis=1)[who, :-1]
    for chance in (1.0, 0.5):
        role = (rng.random((results, 1)) > taste).sum(axis=1)
        taken = rng.random(results) < chance
        x[_ROLES.start + role[taken], column[taken]] = 1

    mode = rng.choice(len(MODES), matches, p=rng.dirichlet(np.full(len(MODES), 4.0)))
    rotations = np.array([rng.permutation(len(MAPS))[:18] for _ in MODES])
    x[_MODES.start + mode[match], column] = 1
    x[_MAPS.start + rotations[mode, rng.integers(18, size=matches)][match], column] = 1
    return rank, x


def _draw_centres(rng: np.random.Generator, styles: int) -> Floats:
    """Return (K, F) weights: the paper's kinds of player in turn, with smaller random weights on every feature."""
    if styles < 2:
        return np.zeros((1, _FEATURES))
    centres = rng.normal(0, 0.12, (styles, _FEATURES))
    centres[:, 0] = rng.normal(0, 0.25, styles)
    centres[0, 0], centres[1, 0] = 0.7, -0.7
    for k in range(2, styles):
        kind, favourites, weight = ((_MAPS, 3, 0.8), (_ROLES, 1, 0.7), (_MODES, 2, 0.8))[(k - 2) % 3]
        centres[k, rng.choice(np.arange(_FEATURES)[kind], favourites, replace=False)] += weight
    return centres


def _make_results(
    who: Ints, match: Ints, score: Floats, rank: Floats, duration: Ints, x: Float32s
) -> list[MatchResult]:
    role_sets = [tuple(role for bit, role in enumerate(ROLES) if mask >> bit & 1) for mask in range(1 << len(ROLES))]
    masks = (2 ** np.arange(len(ROLES)) @ x[_ROLES]).astype(int)
    columns = (who, match, score, rank, masks, x[_MODES].argmax(axis=0), x[_MAPS].argmax(axis=0), duration * 1.0)
    return [
        MatchResult(f"m{m}", f"p{j}", _FIRST_TS + _MATCH_S * m, points, level, role_sets[r], MODES[g], MAPS[a], lasted)
        for j, m, points, level, r, g, a, lasted in zip(*(column.tolist() for column in columns), strict=True)
    ]
