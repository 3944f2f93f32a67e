"""Reads a squad's snapshot in any format that a release has written, and upgrades it to today's."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from squadsense_models.errors import ModelError
from squadsense_models.formations.state import SNAPSHOT_FORMAT, TRACK_HEAD, Snapshot, unit_key
from squadsense_models.formations.tracking import NO_LABEL, SLOWEST_INTERVAL_S, TRACK
from squadsense_models.formations.window import IN_BODY, LONGEST_MARCH_M, ROPE_M, UNIT


def decode_snapshot(data: bytes) -> Snapshot:
    """Decode a snapshot. Raise ModelError if it is newer than this release."""
    if data[:1] == SNAPSHOT_FORMAT:
        return msgspec.msgpack.decode(data[1:], type=Snapshot)
    if data[:1] == b"\x01":
        return _upgrade_format_1(msgspec.msgpack.decode(data[1:], type=_Track1))
    raise ModelError("This squad snapshot is in an unknown format. Upgrade squadsense, or discard it.")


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


def _upgrade_format_1(old: _Track1) -> Snapshot:
    label, previous, *evidence = old.held
    labels = tuple(dict.fromkeys([*old.answer, *filter(None, (label, previous))]))
    held = (*(labels.index(name) if name else NO_LABEL for name in (label, previous)), *evidence)
    windows, units = [], []
    for window in (old.window, old.before_jump or _Window1(-math.inf, (), b"", (0, 0), math.inf)):
        heading, count = complex(*window.heading), len(window.unit_ids)
        travelled = abs(heading) > 0.9 * ROPE_M[0]
        history = 0j, 0j, travelled * LONGEST_MARCH_M, 0.0, travelled
        windows.append((window.ts, heading, window.shape_change, count, *history))
        rows = np.zeros(count, UNIT)
        rows["position"], rows["velocity"] = np.frombuffer(window.units, "<c16").reshape(count, 2).T
        rows["key"], rows["drift"] = list(map(unit_key, window.unit_ids)), np.nan_to_num(rows["velocity"])
        rows["crew"], rows["role"] = np.arange(count), IN_BODY
        units.append(rows.tobytes())
    track = np.array(((old.ts, SLOWEST_INTERVAL_S, 0, 0, 0, 0), held, *windows, old.staleness, *6 * [0]), TRACK)
    answer = np.array([*old.answer.values()]).tobytes()
    return Snapshot(labels, track.tobytes()[:TRACK_HEAD], answer, units[0], units[1])
