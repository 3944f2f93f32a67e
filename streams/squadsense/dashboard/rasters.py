"""A live squad as the networks see it. The gateway draws it from its checkpoint and its latest tick."""

from base64 import b64encode
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from squadsense.errors import Unavailable
from squadsense.settings import Settings
from squadsense.store.connection import Store
from squadsense.store.squads import read_squads, read_window
from squadsense_models.formations import Ensemble, FormationModel, ModelError
from squadsense_models.ticks import Squad


@dataclass(frozen=True)
class RasterView:
    """Each channel is base64 of a signed byte for each pixel, row by row, where 127 stands for 1."""

    kind: str
    pixels: int
    channels: list[str]


class Rasters:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    @cached_property
    def _ensemble(self) -> Ensemble:
        """Loaded when someone first looks, and never onto a GPU: only its raster is used."""
        return Ensemble.load(self._settings.model, "cpu")

    def of(self, squad: Squad) -> RasterView | None:
        """None for a squad that is not live, or too small to be shown to the networks."""
        window = read_window(self._store, squad)
        latest = [live.latest_tick() for live in read_squads(self._store, [squad.match_id]) if live.squad == squad]
        if window is None:
            return None
        try:
            model = FormationModel(self._ensemble)
            model.restore(squad, window)
            model.observe_many(latest)
        except ModelError as error:
            raise Unavailable(str(error)) from error
        frame = model.frame(squad)
        if frame is None:
            return None
        planes = (127 * frame.clip(-1, 1)).round().astype(np.int8)
        kind = str(self._ensemble.raster.__struct_config__.tag)
        return RasterView(kind, planes.shape[-1], [b64encode(plane.tobytes()).decode() for plane in planes])
