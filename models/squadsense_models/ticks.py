"""Ticks as the models read them: one `Tick` for people, and a `TickBatch` of arrays for speed.

A batch is what travels from the parser, through the models, to the archive.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Vehicle = str | bool | None


class Squad(NamedTuple):
    """The ids that tell one squad from every other.

    Args:
        match_id: The match that the squad plays in.
        team: Its team, or None if the game names none.
        squad_id: Its id within the team. It is empty for a whole team, whose groups are yet to be found.

    >>> Squad("m1", "blue", "alpha").team
    'blue'
    """

    match_id: str
    team: str | None
    squad_id: str


class Order(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A formation to take, and how to stand in it. The squad decides whatever is left out.

    `spacing` is the metres between neighbours, `ranks` how deep a line or a column stands, `facing` the degrees from +z
    towards +x, and `leader` the unit on whom the others form up.

    >>> Order("line", spacing=4, ranks=2).formation
    'line'
    """

    formation: str
    spacing: Annotated[float, msgspec.Meta(ge=0.1, le=1000)] | None = None
    ranks: Annotated[int, msgspec.Meta(ge=1, le=1000)] | None = None
    facing: Annotated[float, msgspec.Meta(gt=-1e9, lt=1e9)] | None = None
    leader: str | None = None

    def __post_init__(self) -> None:
        if not (0.1 <= (self.spacing or 1) <= 1000 and (self.ranks or 1) >= 1 and abs(self.facing or 0) < 1e9):
            raise ValueError("An order takes a spacing of 0.1 to 1,000 m, ranks of 1 or more, and a finite facing.")


def order_name(order: str | Order | None) -> str | None:
    """Return the formation that an order names."""
    return order.formation if isinstance(order, Order) else order


def without_leader(order: str | Order | None, unit_id: str) -> str | Order | None:
    """Return an order that does not name this unit."""
    return (
        msgspec.structs.replace(order, leader=None) if isinstance(order, Order) and order.leader == unit_id else order
    )


@dataclass(slots=True, eq=False)
class Tick:
    """Where a squad's units stood at one moment.

    Args:
        squad: Whose tick it is.
        ts: Seconds, of the match or since 1970.
        unit_ids: The living members, each named once.
        xz: Their finite ground positions in metres, of shape (units, 2).
        label: The true formation, if the data gives it. Only training and evaluation read it.
        round: The round of the match, if it has rounds.
        order: The formation that the squad has been told to take, by name or as an `Order`.
        mirrored: Whether z lies clockwise from x, seen from above.
        yaw: Where each unit faces, in degrees from +z towards +x, or NaN. None if no unit says.
        vehicles: Each unit's vehicle: an id, True, or None on foot. None if all are on foot.
        tactic: The true tactic, if the data gives it.
        phase: The true phase of that tactic.

    >>> tick = Tick(Squad("m1", "blue", "alpha"), 12.3, ("p7", "p9"), np.array([[0.0, 0.0], [4.0, 3.0]]))
    >>> tick.match_id, tick.xz.shape
    ('m1', (2, 2))
    """

    squad: Squad
    ts: float
    unit_ids: tuple[str, ...]
    xz: NDArray[np.float64]
    label: str | None = None
    round: str | None = None
    order: str | Order | None = None
    mirrored: bool = False
    yaw: NDArray[np.float64] | None = None
    vehicles: tuple[str | bool | None, ...] | None = None
    tactic: str | None = None
    phase: str | None = None

    @property
    def match_id(self) -> str:
        return self.squad.match_id


SUMMARY = np.dtype([("hash", "i8"), ("match_hash", "i8"), ("mirrored", "?"), ("ordered", "?")])
"""What every tick's header is asked. A column of these spares a visit to each header, which seldom is in the cache."""


class TickHeader(msgspec.Struct, frozen=True, gc=False, cache_hash=True):
    """All of a tick but its numbers. It seldom changes, so a squad's ticks mostly share one object."""

    squad: Squad
    round: str | None
    order: str | None
    mirrored: bool
    unit_ids: tuple[str, ...]
    vehicles: tuple[Vehicle, ...] | None
    names: tuple[str | None, ...] | None = None
    ai: tuple[bool, ...] | None = None
    full_order: Order | None = None
    """The order, if it came as an object. `order` is always just the formation's name."""
    expect_combat: bool = False

    def summary(self) -> bytes:
        return struct.pack("=qq??", hash(self), hash(self.squad.match_id), self.mirrored, self.order)


@dataclass(eq=False)
class TickBatch:
    """Ticks as columns. The units of tick `i` are the rows `starts[i]:starts[i + 1]` of `xz`, `y` and `yaw`.

    `y` and `yaw` have NaN for a unit that gave none, and may be None if no unit gave one.
    """

    headers: Sequence[TickHeader]
    ts: Floats
    starts: Indices
    xz: Floats
    y: Floats | None = None
    yaw: Floats | None = None
    known_summaries: NDArray[Any] | None = None

    @classmethod
    def of(cls, ticks: Sequence[Tick]) -> Self:
        headers = [
            TickHeader(
                t.squad,
                t.round,
                order_name(t.order),
                t.mirrored,
                tuple(t.unit_ids),
                tuple(t.vehicles or ()) or None,
                full_order=t.order if isinstance(t.order, Order) else None,
            )
            for t in ticks
        ]
        return cls(
            headers,
            np.array([tick.ts for tick in ticks], np.float64),
            starts_of(headers),
            np.concatenate([np.empty((0, 2)), *(tick.xz.reshape(-1, 2) for tick in ticks)]),
            yaw=_join_optional([tick.yaw for tick in ticks], [len(tick.unit_ids) for tick in ticks]),
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        batches = list(filter(len, batches))
        if len(batches) < 2:
            return batches[0] if batches else cls.of([])
        headers, units = [header for batch in batches for header in batch.headers], [len(b.xz) for b in batches]
        return cls(
            headers,
            np.concatenate([batch.ts for batch in batches]),
            np.concatenate([[0], *(np.diff(batch.starts) for batch in batches)]).cumsum(),
            np.concatenate([batch.xz for batch in batches]),
            _join_optional([batch.y for batch in batches], units),
            _join_optional([batch.yaw for batch in batches], units),
        )

    def __len__(self) -> int:
        return len(self.headers)

    def take(self, indices: Indices) -> Self:
        """Return a batch of just these ticks, in the order given."""
        firsts = self.starts[indices]
        sizes = self.starts[indices + 1] - firsts
        starts = np.concatenate([[0], sizes.cumsum()])
        units = np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(sizes)
        y, yaw = (None if column is None else column[units] for column in (self.y, self.yaw))
        headers = list(map(self.headers.__getitem__, indices.tolist()))
        return type(self)(
            headers, self.ts[indices], starts, self.xz.take(units, axis=0), y, yaw, self.summaries[indices]
        )

    def where(self, wanted: NDArray[np.bool_]) -> Self:
        return self if wanted.all() else self.take(wanted.nonzero()[0])

    def between(self, start: int, stop: int) -> Self:
        if stop - start == len(self):
            return self
        starts, units = self.starts[start : stop + 1], slice(self.starts[start], self.starts[stop])
        y, yaw = (None if column is None else column[units] for column in (self.y, self.yaw))
        headers, ts, summaries = self.headers[start:stop], self.ts[start:stop], self.summaries[start:stop]
        return type(self)(headers, ts, starts - starts[0], self.xz[units], y, yaw, summaries)

    def tick(self, index: int) -> Tick:
        header, units = self.headers[index], slice(*self.starts[index : index + 2])
        return Tick(
            header.squad,
            self.ts.item(index),
            header.unit_ids,
            self.xz[units],
            round=header.round,
            order=header.full_order or header.order,
            mirrored=header.mirrored,
            yaw=None if self.yaw is None else self.yaw[units],
            vehicles=header.vehicles,
        )

    @cached_property
    def squads(self) -> list[Squad]:
        return [header.squad for header in self.headers]

    @property
    def summaries(self) -> NDArray[Any]:
        """Each tick's `SUMMARY`."""
        if self.known_summaries is None:
            self.known_summaries = np.frombuffer(b"".join(map(TickHeader.summary, self.headers)), SUMMARY)
        return self.known_summaries

    @cached_property
    def match_ids(self) -> set[str]:
        _, firsts = np.unique(self.summaries["match_hash"], return_index=True)
        return {self.headers[n].squad.match_id for n in firsts.tolist()}

    @cached_property
    def unit_ids(self) -> list[tuple[str, ...]]:
        return [header.unit_ids for header in self.headers]

    @property
    def mirrored(self) -> NDArray[np.bool_]:
        return self.summaries["mirrored"]

    @cached_property
    def orders(self) -> list[str | None] | None:
        """Each tick's order, or None if no tick has one."""
        return [header.order for header in self.headers] if self.summaries["ordered"].any() else None


def starts_of(headers: Sequence[TickHeader]) -> Indices:
    """Return where each tick's units begin in a batch, and then the number of units."""
    return np.fromiter(accumulate([len(header.unit_ids) for header in headers], initial=0), np.int64)


def _join_optional(columns: Sequence[Floats | None], sizes: Sequence[int]) -> Floats | None:
    if all(column is None for column in columns):
        return None
    pairs = zip(columns, sizes, strict=True)
    return np.concatenate([np.full(size, np.nan) if column is None else column for column, size in pairs])


NO_TICKS = TickBatch.of([])
