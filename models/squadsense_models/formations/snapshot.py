"""One squad's track as bytes: a byte that names the format, and then MessagePack.

Format 2 is the track's own little-endian records, so a change to `TRACK`, `UNIT`, `PLAN` or `SEAT` makes a new format.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from squadsense_models.errors import ModelError
from squadsense_models.formations.clock import SLOWEST_INTERVAL_S
from squadsense_models.formations.coincidence import LONGEST_M
from squadsense_models.formations.heading import ROPE_M
from squadsense_models.formations.slots.book import SlotBook, Stored
from squadsense_models.formations.steadying import NO_LABEL
from squadsense_models.formations.tracks import TRACK, SquadKey, Tracks
from squadsense_models.formations.units import IN_BODY, UNIT, keys_of

FORMAT = b"\x02"


class _Snapshot(NamedTuple):
    """The held labels in `track`, and the probabilities in `answer`, are in the order of `labels`."""

    labels: tuple[str, ...]
    track: bytes
    answer: bytes
    units: bytes
    units_before_jump: bytes
    seating: Stored | None = None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Snapshot).decode


def take_snapshot(tracks: Tracks, book: SlotBook, squad: SquadKey, labels: tuple[str, ...]) -> bytes:
    row = tracks.rows[squad]
    track, (first, room) = tracks.table[row], tracks.blocks.item(row)
    units = tracks.pool[first : first + track["window"]["count"]].tobytes()
    units_before_jump = tracks.pool[first + room : first + room + track["before_jump"]["count"]].tobytes()
    answer = tracks.answers[row].tobytes()
    return FORMAT + _encode((labels, track.tobytes(), answer, units, units_before_jump, book.snapshot(row)))


def restore_snapshot(
    tracks: Tracks, book: SlotBook, squad: SquadKey, labels: tuple[str, ...], data: bytes
) -> tuple[str, ...]:
    """Returns `labels`, with any that the squad holds from another ensemble added at the end."""
    if data[:1] not in (b"\x01", FORMAT):
        raise ModelError("This squad snapshot is in an unknown format. Upgrade squadsense, or discard it.")
    try:
        snapshot = _decode(data[1:]) if data[:1] == FORMAT else _from_format_1(data[1:])
        [track] = np.frombuffer(snapshot.track, TRACK).copy()
        units, units_before_jump = np.frombuffer(snapshot.units, UNIT), np.frombuffer(snapshot.units_before_jump, UNIT)
        answer = dict(zip(snapshot.labels, np.frombuffer(snapshot.answer).tolist(), strict=False))
        held = track["held"]
        names = {field: snapshot.labels[held[field]] for field in ("label", "previous") if held[field] != NO_LABEL}
        if (track["window"]["count"], track["before_jump"]["count"]) != (len(units), len(units_before_jump)):
            raise ValueError("its units are cut short")
        if "label" not in names:
            raise ValueError("it holds no label")
        seating = book.checked(snapshot.seating)
    except (msgspec.DecodeError, ValueError, IndexError) as error:
        raise ModelError(f"This squad snapshot is damaged ({error}). Discard it.") from error

    labels = tuple(dict.fromkeys([*labels, *names.values()]))
    for field, name in names.items():
        held[field] = labels.index(name)
    answered = labels[: tracks.answers.shape[1]]
    if answer.keys() != set(answered):
        track["staleness"] = 1.0
    row = tracks.row_of(squad)
    tracks.make_room(row, max(len(units), len(units_before_jump)))
    first, room = tracks.blocks.item(row)
    tracks.table[row], tracks.answers[row] = track, [answer.get(label, 0.0) for label in answered]
    tracks.pool[first : first + len(units)] = units
    tracks.pool[first + room : first + room + len(units_before_jump)] = units_before_jump
    book.restore(row, *seating)
    return labels


class _Window1(NamedTuple):
    ts: float
    unit_ids: tuple[str, ...]
    units: bytes
    """x, z and the velocity along each, as 64-bit floats."""
    heading: tuple[float, float]
    shape_change: float


class _Track1(NamedTuple):
    ts: float
    window: _Window1
    held: tuple[str | None, str | None, float, float, bool]
    answer: dict[str, float]
    staleness: float
    before_jump: _Window1 | None = None


def _from_format_1(data: bytes) -> _Snapshot:
    old = msgspec.msgpack.decode(data, type=_Track1)
    label, previous, *case = old.held
    labels = tuple(dict.fromkeys([*old.answer, *filter(None, (label, previous))]))
    held = (*(labels.index(name) if name else NO_LABEL for name in (label, previous)), *case)
    windows, units = [], []
    for window in (old.window, old.before_jump or _Window1(-math.inf, (), b"", (0, 0), math.inf)):
        heading, count = complex(*window.heading), len(window.unit_ids)
        travelled = abs(heading) > 0.9 * ROPE_M[0]
        windows.append((window.ts, heading, window.shape_change, count, 0j, 0j, travelled * LONGEST_M, 0.0, travelled))
        rows = np.zeros(count, UNIT)
        rows["position"], rows["velocity"] = np.frombuffer(window.units, "<c16").reshape(count, 2).T
        rows["key"], rows["drift"] = keys_of([window.unit_ids]), np.nan_to_num(rows["velocity"])
        rows["crew"], rows["role"] = np.arange(count), IN_BODY
        units.append(rows.tobytes())
    track = np.array(((old.ts, SLOWEST_INTERVAL_S, 0, 0, 0, 0), held, *windows, old.staleness, 0, 0, 0), TRACK)
    return _Snapshot(labels, track.tobytes(), np.array([*old.answer.values()]).tobytes(), units[0], units[1])
