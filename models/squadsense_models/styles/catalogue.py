"""Everything that workers share: the vocabulary, the global fit, the styles and their history, and the archetypes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import msgspec
import numpy as np

from squadsense_models.errors import StateError
from squadsense_models.styles import storage
from squadsense_models.styles.archetypes import ArchetypeMixture, Archetypes
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.features import (
    Flags,
    Floats,
    PerFeature,
    Scales,
    Vocabulary,
    decode_rows,
    keep_columns,
    robust_scale,
    split_rows,
)
from squadsense_models.styles.membership import Pool, RandomEffects, StyleMixture
from squadsense_models.styles.naming import ALL_ROUNDER, StyleNamer, Trait
from squadsense_models.styles.player import NO_KEY, Keys, Player, add_successor, new_key
from squadsense_models.styles.regression import Contrasts, LengthEffect, Regression, Variances, extend_trend
from squadsense_models.styles.winning import WinRegression

MEMORY = 60_000
"""The time constant, in results, with which an inactive player's weight in a style or archetype decays."""

_HISTORY_KEPT = 500
_BLANK_COLUMN = 255  # no vocabulary has so many columns
_SETTLING_REASSIGNMENTS = 3  # after a birth, while players are still finding their places


@dataclass(frozen=True)
class Style:
    key: int
    centre: PerFeature
    """Weights, over and above the global ones."""
    level_variance: float
    pool: Pool
    share: float
    """Of the recent players who are purely of one style: the Dirichlet process's n_k / n."""
    name: str = ""
    """Empty only within the reassignment that gives birth to the style."""
    traits: tuple[Trait, ...] = (ALL_ROUNDER,)
    """What its name says."""
    worth: dict[int, float] = field(default_factory=dict)
    """For each other style's key, the log likelihood that would be lost by handing this one's members to it."""
    named_at: int = 0
    """The count of reassignments after the one that gave it its name."""


@dataclass(frozen=True)
class StyleChange:
    """A birth, merge or death of a style, as `StyleModel.history` lists them.

    Attributes:
        ts: The time of the result that set off the reassignment.
        kind: `birth`, `merge` or `death`.
        style_id: The style that came or went.
        name: Its latest name.
        successor_id: For a merge, the style that took its members.
        parent_id: For a birth, the style that it split from, if any.

    >>> from squadsense_models.styles import StyleModel, simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=40, results=2000, styles=2).results)
    >>> [(change.kind, change.name) for change in model.history()]
    [('birth', 'Below average'), ('birth', 'All-Star')]
    """

    ts: float
    kind: Literal["birth", "merge", "death"]
    style_id: str
    name: str
    successor_id: str | None = None
    parent_id: str | None = None


@dataclass(frozen=True)
class TrackRecord:
    """Decayed sums of results and of their squared errors, and the share of players who last changed style."""

    results: float = 0.0
    model_squares: float = 0.0
    baseline_squares: float = 0.0
    moved: float = 0.0


class Parameters(NamedTuple):
    """What the forecast's kernel needs of a catalogue."""

    scales: Scales
    styles: StyleMixture
    average: Floats
    """(F,) the mean of the styles' centres."""
    archetypes: ArchetypeMixture
    archetype_requirements: Floats
    """(K, F) to be given an archetype, a player must have played one of the columns marked in its row."""
    roles: Flags
    """(F,) the columns that archetypes go by."""
    usual_amounts: Floats


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The state that all players share. It is replaced, never changed.

    Only `revision`, which rises with every replacement, and `to_bytes` and `from_bytes` are public.

    >>> from squadsense_models.styles import StyleModel, simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=40, results=2000, styles=2).results)
    >>> stored = model.catalogue.to_bytes()
    >>> len(StyleModel(catalogue=Catalogue.from_bytes(stored)).styles())
    2
    """

    revision: int
    outcome: str
    vocabulary: Vocabulary
    origin: Floats
    gain: Floats
    """With `origin`, how the numeric features are standardised. See `Scales`."""
    regression: Regression
    variances: Variances
    styles: tuple[Style, ...] = ()
    successors: dict[int, int] = field(default_factory=dict)
    history: tuple[StyleChange, ...] = ()
    results: int = 0
    reassignments: int = 0
    ts: float = 0.0
    """Of the result that set off the last reassignment."""
    last_birth: int = 0
    """The reassignment at which a style last split."""
    record: TrackRecord = TrackRecord()
    lengths: LengthEffect = field(default_factory=LengthEffect)
    trend: tuple[Contrasts, ...] = ()
    archetypes: Archetypes = field(default_factory=Archetypes)
    former_names: tuple[tuple[int, float, str], ...] = ()
    """A style's key, a time, and the name that it had until then, oldest first."""
    wins: WinRegression = field(default_factory=WinRegression)

    @classmethod
    def start(cls, config: StyleConfig) -> Self:
        vocabulary = Vocabulary.start(config)
        origin, gain = np.zeros((2, len(vocabulary)))
        blank = cls(0, config.outcome, vocabulary, origin, gain, Regression.start(), Variances.start(vocabulary))
        return blank.with_columns(np.ones(len(vocabulary), bool))

    def to_bytes(self) -> bytes:
        """Encode the catalogue. Equal catalogues give equal bytes."""
        return storage.pack("catalogue", self)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Decode what `to_bytes` gave, in this release or an earlier one. Raises `StateError` if it is unusable."""
        return storage.unpack("catalogue", data, cls)

    def check_settings(self, config: StyleConfig) -> None:
        """Raise `StateError` if these settings change what the weights mean."""
        vocabulary = self.vocabulary
        learned = {"outcome": self.outcome, "numeric": vocabulary.numeric[1:], "categorical": vocabulary.categorical}
        for setting, value in learned.items():
            if getattr(config, setting) != value:
                raise StateError(
                    f"these styles were learned with {setting} = {value!r}, but the settings say "
                    f"{getattr(config, setting)!r}; put the setting back, or start again from empty state"
                )

    @cached_property
    def keys(self) -> Keys:
        return Keys("s", [style.key for style in self.styles], self.successors)

    @cached_property
    def names(self) -> dict[str, str]:
        """By id, for the living styles and for all in the history."""
        living = {id_: style.name for id_, style in zip(self.keys.ids, self.styles, strict=True)}
        return {change.style_id: change.name for change in self.history} | living

    @cached_property
    def living_ids(self) -> dict[str, str]:
        """By the id of any style or archetype, that of the living one that it leads to."""
        both = self.keys, self.archetypes.keys
        return {keys.id_of(key): keys.ids[k] for keys in both for key, k in keys.index.items()}

    @cached_property
    def scales(self) -> Scales:
        return Scales(self.origin, self.gain, self.variances.noise_factors(self.vocabulary))

    @cached_property
    def centres(self) -> Floats:
        """(K, F). Before the first style is born, one row of zeros stands in, here and in `shares` and `mixture`."""
        return np.array([style.centre for style in self.styles] or [np.zeros(len(self.vocabulary))])

    @cached_property
    def shares(self) -> Floats:
        shares = np.array([style.share for style in self.styles] or [1.0])
        return np.asarray(shares / shares.sum())

    @cached_property
    def average(self) -> Floats:
        """(F,) the mean centre. It goes by the pools, not `shares`, so that it holds still as time zones take turns."""
        return np.asarray(np.average(self.centres, axis=0, weights=[s.pool.mass + 1 for s in self.styles] or None))

    @cached_property
    def centre_prior(self) -> Floats:
        return self.variances.centre_prior(self.vocabulary)

    @cached_property
    def mixture(self) -> StyleMixture:
        levels = [s.level_variance for s in self.styles] or [Pool.empty(0).fit_level_variance(self.variances.noise)]
        inflation = 1 / (1 - np.array([style.pool.leverage(self.centre_prior) for style in self.styles] or [0.0]))
        effects = RandomEffects.of(self.variances.random_effects(self.vocabulary), self.vocabulary.kind_of)
        return StyleMixture.of(self.centres, self.shares, np.array(levels), inflation, effects)

    @cached_property
    def roles(self) -> Flags:
        return self.vocabulary.is_kind("role")

    @cached_property
    def parameters(self) -> Parameters:
        archetypes = self.archetypes.mixture, self.archetypes.requirements(len(self.vocabulary))
        behaviour = self.roles, self.archetypes.usual_amounts
        return Parameters(self.scales, self.mixture, self.average, *archetypes, *behaviour)

    def contrasts(self) -> Contrasts:
        """Return the average player's weights now."""
        weights, covariance = self.regression.weights, np.asarray(np.linalg.inv(self.regression.precision), float)
        return Contrasts.of(self.ts, self.results, weights, covariance, self.variances.usage, self.vocabulary)

    def namer(self, k: int) -> StyleNamer:
        played, share = self.styles[k].pool.played, float(self.shares[k])
        weights, usage, noise = self.centres - self.average, self.variances.usage, self.variances.noise
        return StyleNamer(weights, k, self.vocabulary, usage, noise, played / (played[0] or 1), share)

    def name_at(self, key: int, ts: float) -> str | None:
        """Return what a style was called at some time, or None if it has dropped out of the history."""
        former = (name for each, until, name in self.former_names if each == key and ts < until)
        return next(former, self.names.get(self.keys.id_of(key)))

    def has_moved_under(self, player: Player, key: int, tenure: int) -> bool:
        """Return whether a player who now fits this style, by their last `tenure` matches, is as they were before.

        They are if those reach back into their last stage, and either style has since been born, renamed or retired.
        """
        named_at = {style.key: style.named_at for style in self.styles}
        latest = max(named_at.get(player.settled_in, self.reassignments), named_at[key])
        has_changed = tenure < player.rows - 1 and player.matches - tenure >= player.settled_at
        return latest > 0 and player.confirmed_at < latest + _SETTLING_REASSIGNMENTS and not has_changed

    def pooled_weight(self, pooled_at: Floats) -> Floats:
        """Return what is left in the pools of players who joined them at these counts of results."""
        return np.asarray(np.exp(np.minimum(pooled_at - self.results, 0) / MEMORY))

    def refresh_player(self, player: Player) -> Player:
        """Return the player, or a copy whose rows leave out the columns that have since gone to other values."""
        vocabulary = self.vocabulary
        if player.edition == vocabulary.edition:
            return player
        reused = bytes(vocabulary.columns_reused_since(player.edition))
        blanked = bytes.maketrans(reused, bytes([_BLANK_COLUMN]) * len(reused))
        rows = split_rows(player.window, vocabulary.first_indicator)
        window = b"".join(head + numbers + indicators.translate(blanked) for head, numbers, indicators in rows)
        return msgspec.structs.replace(player, window=window, edition=vocabulary.edition)

    def decayed(self, results: int) -> Self:
        """Return the catalogue so many results later, with its members' weights decayed."""
        decay = float(np.exp(-results / MEMORY))
        styles = tuple(
            replace(style, pool=style.pool * decay, worth={key: decay * nats for key, nats in style.worth.items()})
            for style in self.styles
        )
        archetypes = self.archetypes.map_sums(lambda _, sums: sums * decay)
        archetypes = replace(archetypes, amounts=decay * archetypes.amounts)
        return replace(self, styles=styles, archetypes=archetypes, results=self.results + results)

    def with_trend_point(self) -> Self:
        return replace(self, trend=extend_trend(self.trend, self.contrasts()))

    def with_vocabulary(self, vocabulary: Vocabulary) -> Self:
        kept = ~np.isin(range(len(vocabulary)), vocabulary.columns_reused_since(self.vocabulary.edition))
        return replace(self.with_columns(kept), revision=self.revision + 1, vocabulary=vocabulary)

    def with_columns(self, kept: Flags) -> Self:
        """Make room for so many columns, and forget what was learned of any not kept, whose meaning has changed."""
        catalogue: Self = keep_columns(self, kept)
        return replace(catalogue, regression=catalogue.regression.with_priors())

    def with_numbers_rescaled(self, rows: bytes, *, only_unknown: bool = False) -> Self:
        """Standardise a number afresh if it has left its range, as ranks do after a launch, and relearn its weights."""
        catalogue, origin, gain = self, self.origin.copy(), self.gain.copy()
        raw = decode_rows(rows, Scales(np.zeros(len(gain)), np.ones(len(gain)), self.scales.noise, np.inf))
        for f in range(1, len(gain)):
            median, spread = robust_scale(raw.value[raw.column == f].astype(float))
            in_range = 1 / 3 < spread * gain[f] < 2.5 and abs(median - origin[f]) * gain[f] < 1.5
            if spread > 1e-38 and not in_range and not (only_unknown and gain[f]):
                origin[f], gain[f] = median, 1 / spread
                catalogue = catalogue.with_columns(np.arange(len(self.vocabulary)) != f)
                regression = catalogue.regression.with_uncertain_intercept()  # it was measured from the old origin
                catalogue = replace(catalogue, origin=origin, gain=gain, regression=regression)
        return catalogue

    def without_player(self, player: Player) -> Self:
        """Take a player out of the pools."""
        if not player.pooled_at:
            return self
        weight = float(self.pooled_weight(np.array(player.pooled_at)))
        home = self.archetypes.keys.index.get(player.archetype_pooled_in)
        archetypes = self.archetypes.map_sums(lambda k, sums: sums.without_members(weight) if k == home else sums)
        catalogue = replace(self, revision=self.revision + 1, archetypes=archetypes)
        k = self.keys.index.get(player.pooled_in)
        return catalogue if k is None else catalogue.with_style(k, pool=self.styles[k].pool.without_members(weight))

    def with_style(self, k: int, **changes: Any) -> Self:
        return replace(self, styles=(*self.styles[:k], replace(self.styles[k], **changes), *self.styles[k + 1 :]))

    def with_newborn(
        self, centre: Floats, level_variance: float, share: float, ts: float, parent_id: str | None = None
    ) -> Self:
        """Add a style with an empty pool, and no name yet. Players move to it as they are drawn."""
        key = new_key({*self.keys.living, *self.successors}, self.results, ts)
        style = Style(key, centre, level_variance, Pool.empty(len(centre)), share)
        birth = StyleChange(ts, "birth", self.keys.id_of(key), "", parent_id=parent_id)
        return replace(self, styles=(*self.styles, style), history=(*self.history, birth))

    def without_style(self, k: int, heir: int | None, ts: float) -> Self:
        """Merge style k into style `heir`, or let it die if there is none. One never named leaves no history."""
        styles, gone, gone_id = list(self.styles), self.styles[k], self.keys.ids[k]
        successor, change = NO_KEY, StyleChange(ts, "death", gone_id, gone.name)
        if heir is not None:
            kept = styles[heir]
            styles[heir] = replace(kept, pool=kept.pool + gone.pool, share=kept.share + gone.share)
            successor, change = kept.key, replace(change, kind="merge", successor_id=self.keys.ids[heir])
        del styles[k]
        history = tuple(each for each in (*self.history, change) if gone.name or each.style_id != gone_id)
        successors = add_successor(self.successors, gone.key, successor)
        return replace(self, styles=tuple(styles), successors=successors, history=history)

    def with_style_names(self, ts: float) -> Self:
        """Name the newborn, and correct any name that is no longer true."""
        styles, former, namers = list(self.styles), self.former_names, list(map(self.namer, range(len(self.styles))))

        def keeps_name(k: int) -> bool:
            name, pool = styles[k].name, styles[k].pool
            can_judge = pool.played[0] >= min(pool.mass / 2, 20)  # an upgraded catalogue lacks what members played
            return bool(name) and (not can_judge or namers[k].is_still_true(name, styles[k].traits))

        names = {id_: styles[k].name for k, id_ in enumerate(self.keys.ids) if keeps_name(k)}
        for k, style in sorted(enumerate(styles), key=lambda item: -item[1].share):
            if self.keys.ids[k] not in names:
                name, traits = namers[k].choose_name(names.values())
                if style.name not in ("", name):
                    former += ((style.key, ts, style.name),)
                named_at = style.named_at if name == style.name else self.reassignments + 1
                styles[k], names[self.keys.ids[k]] = replace(style, name=name, traits=traits, named_at=named_at), name
        history = (replace(each, name=names.get(each.style_id, each.name)) for each in self.history[-_HISTORY_KEPT:])
        return replace(self, styles=tuple(styles), history=tuple(history), former_names=former[-_HISTORY_KEPT:])
