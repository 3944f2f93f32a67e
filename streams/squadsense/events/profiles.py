"""Each game engine's axes and units, and the way from them to metres and seconds on the clean axes."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum

from squadsense.errors import UserError

_TWO_AXES = re.compile(r"\s*([+-]?)([xyz])\s*,\s*([+-]?)(?!\2)([xyz])\s*")


class Profile(StrEnum):
    """The engine that positions come from. `unity` is also the plain form: `x` and `z` in metres."""

    UNITY = "unity"
    UNREAL = "unreal"
    GODOT = "godot"
    SOURCE = "source"

    @property
    def z_is_up(self) -> bool:
        return _FRAMES[self].axes[2] == "z"

    @property
    def units_per_metre(self) -> float:
        return _FRAMES[self].units_per_metre


@dataclass(frozen=True)
class Frame:
    """How a game measures. The defaults are the clean form's."""

    axes: str = "xzy"
    """The game's names for the clean x, the clean z, and height."""
    units_per_metre: float = 1.0
    mirrored: bool = False
    yaw: Callable[[float], float] = float
    """From the game's yaw to degrees from the clean +z towards +x."""
    tick_rate: float = 1.0


_FRAMES = {
    Profile.UNITY: Frame(),
    Profile.GODOT: Frame(mirrored=True, yaw=lambda radians: (180 + math.degrees(radians)) % 360),
    Profile.UNREAL: Frame("xyz", 100.0, mirrored=True, yaw=lambda degrees: (90 - degrees) % 360),
    Profile.SOURCE: Frame("xyz", 1 / 0.0254, yaw=lambda degrees: (90 - degrees) % 360),
}


def frame_of(profile: Profile, axes: str | None, units_per_metre: float | None, tick_rate: float | None) -> Frame:
    """The profile's frame, with whatever else is given in place of its own."""
    for flag, value in (("--units-per-metre", units_per_metre), ("--tick-rate", tick_rate)):
        if value is not None and not 1e-6 <= value <= 1e9:
            raise UserError(f"{flag} is {value:g}, but must be from 0.000001 to a billion.")
    frame = _FRAMES[profile]
    frame = replace(frame, units_per_metre=units_per_metre or frame.units_per_metre, tick_rate=tick_rate or 1.0)
    if axes is None:
        return frame
    if not (named := _TWO_AXES.fullmatch(axes.lower())):
        raise UserError(f"--axes takes the axes to the right and up the map, as in x,y or x,-y, not {axes[:20]!r}.")
    leftwards, right, downwards, up = named[1] == "-", named[2], named[3] == "-", named[4]

    def yaw(degrees: float) -> float:
        """Coordinates keep their signs, so it is the bearing on the map that is reflected."""
        degrees = 180 - degrees if downwards else degrees
        return (-degrees if leftwards else degrees) % 360

    height = "xyz".replace(right, "").replace(up, "")
    return replace(frame, axes=right + up + height, mirrored=leftwards != downwards, yaw=yaw)
