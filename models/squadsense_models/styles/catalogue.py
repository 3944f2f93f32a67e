"""Everything that workers share: the vocabulary, the global fit, the styles and their history, and the archetypes.

Styles' identities: keys, names, successors and the history of them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import msgspec
import numpy as np

from squadsense_models.styles import storage
from squadsense_models.styles.archetypes import Archetypes, archetype_id
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.features import Flags, Floats, Scales, Vocabulary, widened, without, without_columns
from squadsense_models.styles.membership import Mixture, Pool, mixture
from squadsense_models.styles.naming import PLAIN, Portrait, Trait
from squadsense_models.styles.player import NO_KEY, Label, Player, new_key, places_of, relabel, succeeded
from squadsense_models.styles.regression import Effects, Lengths, Regression, Variances

MEMORY = 60_000
"""The time constant, in results, with which an inactive player's weight in a style or archetype decays."""


def style_id(key: int) -> str:
    return f"s{key:08x}"


@dataclass(frozen=True)
class Style:
    key: int
    centre: Floats
    """(F,) weights, over and above the global ones."""
    level_variance: float
    pool: Pool
    share: float
    """Of the recent players who are purely of one style: the Dirichlet process's n_k / n."""
    size: int = 0
    name: str = ""
    """Empty only within the reassignment that gives birth to the style."""
    traits: tuple[Trait, ...] = (PLAIN,)
    """What its name says."""
    worth: dict[int, float] = field(default_factory=dict)
    """For each other style's key, the log likelihood that would be lost by handing this one's members to it."""


@dataclass(frozen=True)
class StyleChange:
    """A birth, merge or death. `ts` is that of the result which set off the reassignment."""

    ts: float
    kind: Literal["birth", "merge", "death"]
    style_id: str
    name: str
    successor_id: str | None = None
    parent_id: str | None = None


@dataclass(frozen=True)
class Errors:
    """How the model has been doing: decayed sums of results and of their squared errors."""

    results: float = 0.0
    model_squares: float = 0.0
    baseline_squares: float = 0.0
    moved: float = 0.0


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The shared state. It is replaced, never changed. Only `revision` and the byte forms are public."""

    revision: int
    outcome: str
    vocabulary: Vocabulary
    origin: Floats
    gain: Floats
    regression: Regression
    variances: Variances
    styles: tuple[Style, ...] = ()
    successors: dict[int, int] = field(default_factory=dict)
    """For every style that has gone, the living style that took its members, or `NO_KEY`."""
    history: tuple[StyleChange, ...] = ()
    results: int = 0
    reassignments: int = 0
    ts: float = 0.0
    """Of the result that set off the last of them."""
    last_birth: int = 0
    """The reassignment at which a style last split."""
    record: Errors = Errors()
    lengths: Lengths = field(default_factory=Lengths)
    trend: tuple[Effects, ...] = ()
    archetypes: Archetypes = field(default_factory=Archetypes)

    @classmethod
    def start(cls, config: StyleConfig) -> Self:
        vocabulary = Vocabulary.start(config)
        origin, gain = np.zeros(len(vocabulary)), np.zeros(len(vocabulary))
        regression = Regression.start(len(vocabulary))
        catalogue = cls(0, config.outcome, vocabulary, origin, gain, regression, Variances.start(vocabulary))
        return catalogue._widened(len(vocabulary))

    def to_bytes(self) -> bytes:
        return storage.pack("catalogue", self)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        catalogue = storage.unpack("catalogue", data, cls)
        if storage.format_of(data) > 1:
            return catalogue
        # Format 1 lacks the fields that have defaults, and gives a style one trait under another name.
        old = msgspec.msgpack.decode(storage.unseal("catalogue", data))["styles"]
        traits = [msgspec.convert(style["claim"], Trait) for style in old]
        styles = tuple(replace(style, traits=(trait,)) for style, trait in zip(catalogue.styles, traits, strict=True))
        return replace(catalogue, styles=styles)._widened(len(catalogue.vocabulary))

    def check(self, config: StyleConfig) -> None:
        learned = {
            "outcome": self.outcome,
            "numeric": self.vocabulary.numeric[1:],
            "categorical": self.vocabulary.categorical,
        }
        for setting, value in learned.items():
            if getattr(config, setting) != value:
                raise storage.StateError(
                    f"these styles were learned with {setting} = {value!r}, but the settings say "
                    f"{getattr(config, setting)!r}; put the setting back, or start again from empty state"
                )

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
    def mixture(self) -> Mixture:
        levels = [style.level_variance for style in self.styles] or [Pool.empty(0).level_variance(self.variances.noise)]
        prior = self.variances.centre(self.vocabulary)
        inflation = 1 / (1 - np.array([style.pool.leverage(prior) for style in self.styles] or [0.0]))
        return mixture(self.centres, self.shares, np.array(levels), self.variances.own(self.vocabulary), inflation)

    @cached_property
    def places(self) -> dict[int, int]:
        """Where in `styles` each key leads, for the living and for those merged into them."""
        return places_of(self.keys, self.successors)

    @cached_property
    def keys(self) -> list[int]:
        return [style.key for style in self.styles]

    @cached_property
    def ids(self) -> list[str]:
        return [style_id(style.key) for style in self.styles]

    @cached_property
    def names(self) -> dict[str, str]:
        """By id, for the living and for all in the history."""
        living = {style_id(style.key): style.name for style in self.styles}
        return {change.style_id: change.name for change in self.history} | living

    @cached_property
    def roles(self) -> Flags:
        """(F,) the columns that archetypes go by."""
        return self.vocabulary.named("role")

    @property
    def effects(self) -> Effects:
        """The average player's weights now."""
        weights, covariance = self.regression.weights, np.asarray(np.linalg.inv(self.regression.precision), float)
        return Effects.of(self.ts, self.results, weights, covariance, self.variances.usage, self.vocabulary)

    def resolve(self, wanted: str) -> str | None:
        styles = {style_id(key): self.ids[k] for key, k in self.places.items()}
        archetypes = {archetype_id(key): self.archetypes.ids[k] for key, k in self.archetypes.places.items()}
        return (styles | archetypes).get(wanted)

    def portrait(self, k: int) -> Portrait:
        played, players = self.styles[k].pool.played, sum(style.size for style in self.styles)
        share = self.styles[k].size / players if players else float(self.shares[k])
        weights, usage, noise = self.centres - self.average, self.variances.usage, self.variances.noise
        return Portrait(weights, k, self.vocabulary, usage, noise, played / (played[0] or 1), share)

    def style_labels(self, players: Sequence[Player], shares: list[list[float]], played: Floats) -> list[Label]:
        """The style to give each of J players, from their memberships and the counts (J, F) of what they played."""
        fits: list[list[bool]] = np.asarray((played @ self._style_marks > 0).all(axis=0)).tolist()
        return [relabel(p.style, p.matches, shares[j], fits[j], self.keys, self.places) for j, p in enumerate(players)]

    def archetype_labels(
        self, players: Sequence[Player], lately: Floats, played: Floats
    ) -> tuple[list[Label], list[list[float]]]:
        """The archetype to give each of J players, and their probabilities of all."""
        archetypes = self.archetypes
        if not archetypes.living:
            return [player.archetype for player in players], [[] for _ in players]
        conduct = archetypes.conduct(lately, self.roles, [player.habits for player in players])
        shares = archetypes.mixture.probabilities(conduct).round(4).tolist()
        fits = ((played @ self._archetype_marks > 0) & conduct.known[:, None]).tolist()
        keys, places = archetypes.keys, archetypes.places
        return [
            relabel(p.archetype, p.matches, shares[j], fits[j], keys, places) for j, p in enumerate(players)
        ], shares

    @cached_property
    def _style_marks(self) -> Floats:
        """(2, F, K) for the first and the last trait of each name, the columns of which a member has played one.

        A trait that names no choice marks the intercept, which everyone has played.
        """
        marks = np.zeros((2, *self.centres.T.shape))
        for k, style in enumerate(self.styles):
            for t in (0, -1):
                marks[t, [f for f in style.traits[t].columns if f >= self.vocabulary.first_indicator] or 0, k] = 1
        return marks

    @cached_property
    def _archetype_marks(self) -> Floats:
        """(F, K) the same for the archetypes' names."""
        features = np.arange(len(self.vocabulary))
        return np.array([np.isin(features, archetype.named_for or 0) for archetype in self.archetypes.living], float).T

    def current(self, player: Player) -> Player:
        """The player, or a copy whose rows leave out the columns that have since gone to other values."""
        vocabulary = self.vocabulary
        if player.edition == vocabulary.edition:
            return player
        window = without_columns(player.window, vocabulary.taken_since(player.edition), vocabulary.first_indicator)
        return msgspec.structs.replace(player, window=window, edition=vocabulary.edition)

    def with_vocabulary(self, vocabulary: Vocabulary) -> Self:
        catalogue = self._widened(len(vocabulary))
        for f in sorted(vocabulary.taken_since(self.vocabulary.edition)):
            catalogue = catalogue.without_column(f)
        return replace(catalogue, revision=self.revision + 1, vocabulary=vocabulary)

    def without_column(self, f: int) -> Self:
        """Knowing nothing of the weights in column f, whose meaning has changed."""
        return replace(
            self,
            regression=self.regression.without(f),
            variances=self.variances.without(f),
            styles=tuple(replace(s, centre=without(s.centre, f), pool=s.pool.without(f)) for s in self.styles),
            lengths=self.lengths.without(f),
            trend=tuple(effects.without(f) for effects in self.trend),
            archetypes=self.archetypes.without(f),
        )

    def _widened(self, features: int) -> Self:
        styles = (replace(s, centre=widened(s.centre, features), pool=s.pool.widened(features)) for s in self.styles)
        return replace(
            self,
            regression=self.regression.widened(features),
            variances=self.variances.widened(features),
            styles=tuple(styles),
            lengths=self.lengths.widened(features),
            trend=tuple(effects.widened(features) for effects in self.trend),
            archetypes=self.archetypes.widened(features),
        )

    def without(self, player: Player) -> Self:
        """With this player taken out of the sizes and pools."""
        if not player.pooled_at:
            return self
        styles, archetypes = list(self.styles), list(self.archetypes.living)
        weight = float(self.decayed_weight(np.array(player.pooled_at)))
        if (k := self.places.get(player.counted_in)) is not None:
            styles[k] = replace(styles[k], size=max(styles[k].size - 1, 0))
        if (k := self.places.get(player.pooled_in)) is not None:
            styles[k] = replace(styles[k], pool=styles[k].pool.less(weight))
        if (k := self.archetypes.places.get(player.archetype_counted_in)) is not None:
            archetypes[k] = replace(archetypes[k], size=max(archetypes[k].size - 1, 0))
        if (k := self.archetypes.places.get(player.archetype_pooled_in)) is not None:
            archetypes[k] = replace(archetypes[k], sums=archetypes[k].sums.less(weight))
        remaining = replace(self.archetypes, living=tuple(archetypes))
        return replace(self, revision=self.revision + 1, styles=tuple(styles), archetypes=remaining)

    def decayed_weight(self, pooled_at: Floats) -> Floats:
        """What is left in the pools of players who joined them at these counts of results."""
        return np.asarray(np.exp(np.minimum(pooled_at - self.results, 0) / MEMORY))


HISTORY_KEPT = 500


def new_style_key(catalogue: Catalogue, ts: float) -> int:
    return new_key({*catalogue.keys, *catalogue.successors}, catalogue.results, ts)


def retire(catalogue: Catalogue, k: int, heir: int | None, ts: float) -> Catalogue:
    """Without style k, which merges into style `heir`, or dies if there is none."""
    styles = list(catalogue.styles)
    gone, successor = styles[k], NO_KEY
    if heir is not None:
        successor = styles[heir].key
        kept = styles[heir]
        styles[heir] = replace(
            kept, size=kept.size + gone.size, pool=kept.pool + gone.pool, share=kept.share + gone.share
        )
    del styles[k]
    catalogue = replace(
        catalogue, styles=tuple(styles), successors=succeeded(catalogue.successors, gone.key, successor)
    )
    if not gone.name:
        return catalogue
    if heir is None:
        return _noted(catalogue, StyleChange(ts, "death", style_id(gone.key), gone.name))
    return _noted(catalogue, StyleChange(ts, "merge", style_id(gone.key), gone.name, style_id(successor)))


def named(catalogue: Catalogue, ts: float, parents: dict[int, int]) -> Catalogue:
    """Name the newborn, and correct any name that is no longer true. A style keeps its id through a correction."""
    styles, portraits = list(catalogue.styles), [catalogue.portrait(k) for k in range(len(catalogue.styles))]
    # Format 1 did not keep what members had played. Until enough is known again, a name cannot be judged.
    sound = [
        bool(style.name)
        and (
            style.pool.played[0] < min(style.pool.mass / 2, 20)
            or (style.name == portrait.wording(style.traits) and portrait.bears_out(style.traits))
        )
        for style, portrait in zip(styles, portraits, strict=True)
    ]
    taken = {style.name for style, stays in zip(styles, sound, strict=True) if stays}
    for k in sorted(range(len(styles)), key=lambda k: -styles[k].size):
        if not sound[k]:
            name, traits = portraits[k].name(taken)
            if not styles[k].name:
                parent = parents.get(styles[k].key)
                birth = StyleChange(ts, "birth", catalogue.ids[k], name, parent_id=style_id(parent) if parent else None)
                catalogue = _noted(catalogue, birth)
            styles[k] = replace(styles[k], name=name, traits=traits)
            taken.add(name)
    names = {style_id(style.key): style.name for style in styles}
    history = tuple(replace(change, name=names.get(change.style_id, change.name)) for change in catalogue.history)
    return replace(catalogue, styles=tuple(styles), history=history)


def _noted(catalogue: Catalogue, change: StyleChange) -> Catalogue:
    return replace(catalogue, history=(*catalogue.history, change)[-HISTORY_KEPT:])
