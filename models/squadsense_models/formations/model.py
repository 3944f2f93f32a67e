"""From ticks to steady labels: window, raster, ensemble, hysteresis."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.formations.errors import ModelError
from squadsense_models.formations.poses import Poses
from squadsense_models.formations.raster import Raster
from squadsense_models.formations.steadying import NONE
from squadsense_models.formations.tick import Squad, Tick
from squadsense_models.formations.tracks import MIN_UNITS, Step, Track, Tracks
from squadsense_models.formations.window import Window

SNAPSHOT_FORMAT = b"\x01"


class Classifier(Protocol):
    """What the model needs of an `Ensemble`."""

    @property
    def labels(self) -> tuple[str, ...]: ...

    @property
    def raster(self) -> Raster: ...

    def probabilities(self, poses: Poses) -> NDArray[np.float64]:
        """Shape (poses, labels)."""


class Reading(msgspec.Struct, frozen=True, gc=False):
    """What a game server holds for a squad after one tick."""

    label: str
    confidence: float
    changed: bool
    """This tick changed the label, or gave the squad its first."""
    previous: str | None
    """The label before the latest change."""
    stale: bool
    """The tick was late or repeated, and was ignored."""
    restarted: bool
    """The tick began the squad's window: it was the first, or came after a jump in `ts`."""
    moved: bool
    """The tick moved the squad's window. If not, the last snapshot is still good: restore it and repeat this tick."""


class FormationModel:
    """Labels the formation of every squad that it is shown.

    Output depends only on each squad's own ticks, never on where batches begin or on repeats.
    """

    def __init__(self, ensemble: Classifier) -> None:
        self._ensemble = ensemble
        self._tracks = Tracks()

    def observe_one(self, tick: Tick) -> Reading:
        """The reading after one tick. `observe_many` is several times cheaper for each tick."""
        return self.observe_many([tick])[0]

    def observe_many(self, ticks: Sequence[Tick]) -> list[Reading]:
        """One reading for each tick, in order. All their frames go through the networks together."""
        steps = [self._tracks.advance(tick) for tick in ticks]
        verdicts = self._classify([step.look for step in steps if step.ask and step.look is not None])
        return [_read(step, verdicts) for step in steps]

    def forget(self, squad: Squad) -> None:
        """Drop a squad, if it is known. Its next tick starts afresh."""
        self._tracks.pop(squad, None)

    def snapshot(self, squad: Squad) -> bytes:
        """All that `restore` needs to carry on exactly. Raises KeyError for a squad that is not known."""
        return SNAPSHOT_FORMAT + _ENCODER.encode(self._tracks[squad])

    def restore(self, squad: Squad, data: bytes) -> None:
        """Carry on from a snapshot, which may have been taken under another ensemble."""
        if data[:1] != SNAPSHOT_FORMAT:
            raise ModelError("This squad snapshot is in an unknown format. Upgrade squadsense, or discard it.")
        try:
            track = _DECODER.decode(data[1:])
            track.window.units.reshape(len(track.window.unit_ids), 4)
        except (msgspec.DecodeError, ValueError) as error:
            raise ModelError(f"This squad snapshot is damaged ({error}). Discard it.") from error
        self._tracks[squad] = track

    def frame(self, squad: Squad) -> NDArray[np.float32] | None:
        """The squad as the networks see it, of shape (channels, h, w). None if it is unknown or too small."""
        track = self._tracks.get(squad)
        if track is None or len(track.window.unit_ids) < MIN_UNITS:
            return None
        frame: NDArray[np.float32] = self._ensemble.raster.draw(Poses.of([track.window]))[0]
        return frame

    def _classify(self, looks: Sequence[Window]) -> Iterator[dict[str, float]]:
        rows = self._ensemble.probabilities(Poses.of(looks)).tolist() if looks else []
        return (dict(zip(self._ensemble.labels, row, strict=True)) for row in rows)


_ENCODER = msgspec.msgpack.Encoder()
_DECODER = msgspec.msgpack.Decoder(Track)


def _read(step: Step, verdicts: Iterator[dict[str, float]]) -> Reading:
    """Apply a step to its squad's label, taking the next verdict if the networks were asked."""
    track, held = step.track, step.track.held
    if step.ask:
        track.verdict = next(verdicts)
    if step.look is None:
        changed = False
    elif len(step.look.unit_ids) < MIN_UNITS:
        changed = held.disband()
    elif step.restarted:
        changed = held.guess(track.verdict)
    else:
        changed = held.weigh(track.verdict, step.seconds)
    moved = step.look is not None
    return Reading(held.label or NONE, held.confidence, changed, held.previous, step.stale, step.restarted, moved)
