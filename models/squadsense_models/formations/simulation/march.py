"""The paper's procedural squad: a leader makes for a goal, and each follower finds its own way to an offset."""

import cmath
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Points
from squadsense_models.compiled import compiled

ROUTE_POINTS = 128


class Route(NamedTuple):
    """The leader's way, as `points` that are `stride` metres apart, with the `directions` of travel there."""

    points: Points
    directions: Points
    stride: float


class Followers(NamedTuple):
    """A squad's orders and habits over one march. All are in metres and seconds."""

    offsets: Points
    """Shape (steps, units): where each means to be, as forward + i * sideways from the leader."""
    lag_s: NDArray[np.float64]
    """Shape (units,): how slowly each closes on that place."""
    top_speed: float
    in_file: bool
    """Offsets are measured along the route, so that the squad bends with it."""


@compiled
def plan_route(start: complex, direction: complex, goals: Points, length: float, turn_radius: float) -> Route:
    """Steer for each of `goals` in turn, and go straight on after the last."""
    points, directions = np.empty(ROUTE_POINTS, np.complex128), np.empty(ROUTE_POINTS, np.complex128)
    stride = length / (ROUTE_POINTS - 1)
    goal, sharpest = 0, stride / turn_radius
    for i in range(ROUTE_POINTS):
        points[i], directions[i] = start, direction
        while goal < len(goals) and abs(goals[goal] - start) < max(stride, turn_radius):
            goal += 1
        if goal < len(goals):
            bearing = cmath.phase((goals[goal] - start) / direction)
            direction *= cmath.exp(1j * max(-sharpest, min(sharpest, bearing)))
        start += stride * direction
    return Route(points, directions, stride)


@compiled
def locate(route: Route, distance: float) -> tuple[complex, complex]:
    """The point and direction at `distance` along a route, which runs on straight at both ends."""
    i = max(0, min(ROUTE_POINTS - 2, int(distance / route.stride)))
    beyond = distance / route.stride - i
    direction = route.directions[i] + max(0.0, min(1.0, beyond)) * (route.directions[i + 1] - route.directions[i])
    return route.points[i] + beyond * (route.points[i + 1] - route.points[i]), direction / abs(direction)


@compiled
def march(
    route: Route,
    progress: NDArray[np.float64],
    followers: Followers,
    obstacles: Points,
    radii: NDArray[np.float64],
    start: Points,
    dt: float,
) -> Points:
    """Everyone's position at each step, of shape (steps, units).

    `progress` (steps,) is how far along the route the leader is. Obstacles are circles. `start` (units,) is where
    everyone stands beforehand; if it is empty, they are already on the move and in their places.
    """
    steps, units = followers.offsets.shape
    positions = np.empty((steps, units), np.complex128)
    for unit in range(units):
        lag = followers.lag_s[unit]
        for step in range(steps):
            offset = followers.offsets[step, unit]
            along = offset.real if followers.in_file else 0.0
            anchor, direction = locate(route, progress[step] + along)
            target = _sidestep(anchor + (offset - along) * direction, direction, obstacles, radii)
            if step == 0 and len(start) == 0:
                pace = (progress[1] - progress[0]) / math.expm1(dt / lag)
                here = target - pace * direction
            else:
                here = positions[step - 1, unit] if step else start[unit]
                move = (target - here) * -math.expm1(-dt / lag)
                here += move * min(1.0, followers.top_speed * dt / max(abs(move), 1e-9))
            positions[step, unit] = _keep_out(here, obstacles, radii)
    return positions


@compiled
def _sidestep(target: complex, direction: complex, obstacles: Points, radii: NDArray[np.float64]) -> complex:
    """Swing wide of each obstacle in good time, on whichever side is nearer."""
    for i in range(len(obstacles)):
        relative = (target - obstacles[i]) / direction / radii[i]
        berth = 1.1 * math.exp(-(relative.real**2) / 6)
        if abs(relative.imag) < berth:
            target += (math.copysign(berth, relative.imag) - relative.imag) * radii[i] * 1j * direction
    return target


@compiled
def _keep_out(here: complex, obstacles: Points, radii: NDArray[np.float64]) -> complex:
    for i in range(len(obstacles)):
        away = here - obstacles[i]
        if 0 < abs(away) < radii[i]:
            here = obstacles[i] + away / abs(away) * radii[i]
    return here
