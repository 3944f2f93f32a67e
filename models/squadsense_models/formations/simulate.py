"""Simulated squads: whole matches to watch, and short scenes to train on.

As in the paper, a leader makes for a goal, and each follower finds its own way to an offset. On top of that, people
misjudge, drift, lag, change pace and halt. A point or a vector on the ground is the complex number x + iz.
"""

import cmath
import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Chance, Points
from squadsense_models.compiled import compiled, inner
from squadsense_models.errors import ModelError
from squadsense_models.formations.shapes import CLUSTER, LINE, NONE, SHAPES, WEDGE, Shape, draw_block, draw_filled
from squadsense_models.formations.window import HUDDLE_RADIUS_M
from squadsense_models.ticks import Squad, Tick

TEAMS = ("blue", "red")
CALLSIGNS = ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel", "india", "juliett", "kilo")
MAP_RADIUS_M = 130.0
SLOPPY = 0.35

SHORTEST_BLOCK_M = 6.0
"""A few ranks that are shorter than this are a huddle."""


def simulate_match(
    match_id: str,
    *,
    squads: int,
    units: int | None,
    seconds: float,
    hz: float,
    seed: int,
    shapes: Sequence[Shape] = SHAPES,
) -> Iterator[Tick]:
    """Yield the ticks of two teams whose squads cross one map, and change formation as they go.

    The ticks come in order of `ts`. Each has its true `label`, which is None while its squad re-forms.

    Args:
        match_id: The id that every tick carries.
        squads: How many squads there are, in both teams together.
        units: The size of every squad, or None for sizes from 5 to 9.
        seconds: How long the match lasts.
        hz: How many ticks each squad sends a second.
        seed: The same seed gives the same match.
        shapes: The formations that squads choose among.

    >>> ticks = list(simulate_match("m1", squads=2, units=7, seconds=3, hz=10, seed=0))
    >>> len(ticks), ticks[0].squad, ticks[0].xz.shape
    (60, Squad(match_id='m1', team='blue', squad_id='alpha'), (7, 2))
    """
    if squads < 0 or (units is not None and units < 1) or not 0 < hz < math.inf or not seconds >= 0 or seed < 0:
        raise ModelError("A match needs units and hz above 0, and squads, seconds and seed of 0 or more.")
    streams = []
    for number in range(squads):
        chance = Chance(seed, number)
        lap, callsign = divmod(number // len(TEAMS), len(CALLSIGNS))
        squad = Squad(match_id, TEAMS[number % len(TEAMS)], CALLSIGNS[callsign] + (f"-{lap + 1}" if lap else ""))
        streams.append(_squad_ticks(chance, squad, units or int(chance.integers(5, 10)), hz, shapes))
    return itertools.takewhile(lambda tick: tick.ts < seconds, heapq.merge(*streams, key=lambda tick: tick.ts))


def _squad_ticks(chance: Chance, squad: Squad, units: int, hz: float, shapes: Sequence[Shape]) -> Iterator[Tick]:
    unit_ids = tuple(f"{squad.team}-{squad.squad_id}-{i + 1}" for i in range(units))
    for step, (positions, label) in enumerate(_patrol(chance, units, 1 / hz, shapes)):
        xz = positions.view(np.float64).reshape(-1, 2).round(2)
        yield Tick(squad, round(step / hz, 6), unit_ids, xz, label)


def _patrol(chance: Chance, units: int, dt: float, shapes: Sequence[Shape]) -> Iterator[tuple[Points, str | None]]:
    """Yield positions and the true label for leg after leg, each towards a new goal and in a new formation."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and serving has no use for it

    leader = chance.direction() * chance.uniform(0.4, 0.9) * MAP_RADIUS_M
    direction = -leader / abs(leader)
    standing: Points = np.empty(0, complex)
    shape: Shape | None = None
    while True:
        shape = chance.one_of([s for s in shapes if s is not shape and s.min_units <= units] or shapes[:1])
        spacing = chance.uniform(1.8, 2.6) if shape.squeezed else chance.uniform(4, 6) * min(1, 12 / units)
        if shape not in SHAPES:
            spacing = float(np.clip(spacing, *np.geomspace(*shape.spacing_m, 5)[[1, 3]]))
        slots = shape.slots(chance, units, SLOPPY) * spacing if units > 1 else np.zeros(1, complex)
        slots -= slots.mean()
        if len(standing):
            distances = np.abs(standing[:, None] - (leader + slots * direction))
            slots = slots[linear_sum_assignment(distances**2)[1]]

        steps, speed = max(2, round(chance.uniform(10, 20) / dt)), chance.uniform(2, 3.2)
        clock = np.linspace(dt, dt * steps, steps)
        route = plan_route(leader, direction, chance.disc(1) * MAP_RADIUS_M / 2, speed * clock[-1], 35.0)
        offsets = slots + drift(chance, clock, units, 0.05 * spacing, 0.1 * speed)
        followers = Followers(offsets, _reaction_times(chance, units, spacing / speed, SLOPPY), speed + 4, shape.bends)
        open_ground = np.empty(0, complex), np.empty(0)
        positions = march(route, speed * clock, followers, *open_ground, standing, dt)
        in_place = march(route, speed * clock, followers, *open_ground, np.empty(0, complex), dt)
        formed = np.logical_or.accumulate(np.abs(positions - in_place).max(axis=1) < 0.25 * spacing)
        name = shape.name if units >= shape.min_units else NONE
        yield from ((row, name if ready else None) for row, ready in zip(positions, formed, strict=True))
        standing, (leader, direction) = positions[-1], locate(route, speed * clock[-1])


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
    """Return the point and direction at `distance` along a route, which runs on straight at both ends."""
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
    """Return everyone's position at each step, of shape (steps, units).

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
                stride = (progress[1] - progress[0]) / math.expm1(dt / lag)
                here = target - stride * direction
            else:
                here = positions[step - 1, unit] if step else start[unit]
                move = (target - here) * -math.expm1(-dt / lag)
                here += move * min(1.0, followers.top_speed * dt / max(abs(move), 1e-9))
            positions[step, unit] = _avoid_obstacles(here, obstacles, radii)
    return positions


@inner
def _sidestep(target: complex, direction: complex, obstacles: Points, radii: NDArray[np.float64]) -> complex:
    """Swing wide of each obstacle in good time, on whichever side is nearer."""
    for i in range(len(obstacles)):
        relative = (target - obstacles[i]) / direction / radii[i]
        berth = 1.1 * math.exp(-(relative.real**2) / 6)
        if abs(relative.imag) < berth:
            target += (math.copysign(berth, relative.imag) - relative.imag) * radii[i] * 1j * direction
    return target


@inner
def _avoid_obstacles(here: complex, obstacles: Points, radii: NDArray[np.float64]) -> complex:
    for i in range(len(obstacles)):
        away = here - obstacles[i]
        if 0 < abs(away) < radii[i]:
            here = obstacles[i] + away / abs(away) * radii[i]
    return here


def _vary_pace(chance: Chance, steps: int, sloppy: float, halts: bool) -> NDArray[np.float64]:
    """Return the leader's speed at each step as a share of the usual, of shape (steps,). It is 0 during a halt."""
    shares = 1 + 0.3 * sloppy * np.sin(chance.uniform(0.2, 1) * np.arange(steps) + chance.uniform(0, 7))
    if halts:
        halt = chance.integers(2, steps - 2)
        shares[halt : halt + chance.integers(2, 3 * steps)] = 0
    return shares


def drift(chance: Chance, clock: NDArray[np.float64], units: int, reach: float, speed: float) -> Points:
    """Return smooth wandering about each slot, of shape (steps, units), by about `reach` metres along each axis.

    `clock` (steps,) is in seconds, and may stand still. `speed` is how fast the wandering typically is.
    """
    if reach == 0 or speed == 0:
        return np.zeros((len(clock), units), np.complex128)
    # Three circular motions of random sizes and rates look like a random walk, but have no kinks.
    rates = chance.normal(0, min(speed / reach / math.sqrt(2), 2.0), (units, 3))
    sizes = chance.blob(3 * units).reshape(units, 3) * reach / math.sqrt(3)
    wandering: Points = (sizes * np.exp(1j * rates * clock[:, None, None])).sum(axis=2)
    return wandering


def _misjudge_slots(chance: Chance, slots: Points, slack: complex, sloppy: float) -> Points:
    """Return how far from `slots` people believe their places to be, in spacings. `slack` is as in `Shape`."""
    errors: Points = chance.blob(len(slots))
    if chance.happens(0.4):  # each takes their place from a neighbour, and inherits that neighbour's mistake
        end_to_end = np.argsort(slots.real if np.ptp(slots.imag) < 1 else slots.imag)
        inherited = 0.6 * np.cumsum(errors)
        errors[end_to_end] = inherited - inherited.mean()
    if len(slots) >= 5 and chance.happens(0.25):  # and someone is not paying attention
        errors[chance.integers(len(slots))] += 3.5 * chance.direction()
    return np.asarray(sloppy * (errors.real * slack.real + 1j * errors.imag * slack.imag), np.complex128)


def _swing_facing(chance: Chance, clock: NDArray[np.float64], reach: float, sloppy: float) -> Points:
    """Return turns of shape (steps, 1), as a squad that is `reach` metres in radius corrects which way it faces."""
    radians = chance.uniform(0, 0.45) * sloppy
    rate = min(1.0, chance.uniform(0, 4) / (radians * reach + 1e-9))  # the flank can run only so fast
    turns: Points = np.exp(1j * radians * np.sin(rate * clock + chance.uniform(0, 7)))[:, None]
    return turns


def _reaction_times(chance: Chance, units: int, gap_s: float, sloppy: float) -> NDArray[np.float64]:
    """Return each follower's reaction time. People who walk only `gap_s` apart pay closer attention."""
    return 0.1 + chance.random(units) * sloppy * min(1.5, 0.5 * gap_s)


# Scenes to train on. Each gives positions of shape (steps, units).


@dataclass(frozen=True, slots=True)
class Scene:
    """The conditions of one recording: `steps` ticks that are `dt` seconds apart. `sloppy` runs from 0 to 1."""

    units: int
    steps: int
    dt: float
    speed: float
    sloppy: float
    halts: bool = False


def _march_party(chance: Chance, scene: Scene, slots: Points, spacing: float, in_file: bool = False) -> Points:
    """March a party that keeps to `slots`, which are in metres, along a random route with obstacles."""
    shares = _vary_pace(chance, scene.steps, scene.sloppy, scene.halts)
    if in_file:  # the last unit starts where the route does
        slots = slots - slots.real.min()
    else:  # a body turns about its middle, or swings behind its leader so that the rear moves sideways
        slots = slots - slots.mean()
        slots -= chance.one_of((0, slots.real.max()))
    progress = np.cumsum(shares) * scene.speed * scene.dt
    route = _plan_scene_route(chance, scene, slots, progress[-1], in_file)

    fidget = chance.one_of((0.0, 0.05, 0.3, 0.8))
    clock = np.cumsum(np.maximum(shares, fidget)) * scene.dt
    wobble = max(scene.speed, min(spacing / 3, 2.0)) * scene.sloppy * chance.uniform(0.05, 0.7)
    offsets = slots + drift(chance, clock, scene.units, 0.12 * scene.sloppy * spacing, wobble)
    if not in_file and chance.happens(0.4):
        offsets *= _swing_facing(chance, clock, np.abs(slots).max(), scene.sloppy)
    lag_s = _reaction_times(chance, scene.units, spacing / scene.speed, scene.sloppy)

    distances = chance.uniform(0, progress[-1], chance.integers(3))
    obstacles = np.array([locate(route, distance)[0] for distance in distances], complex)
    obstacles += chance.disc(len(obstacles)) * np.abs(slots).max()
    radii = chance.uniform(0.1, 0.4, len(obstacles)) * min(spacing, 12.0)
    followers = Followers(offsets, lag_s, 2 * scene.speed + 3, in_file)
    positions: Points = march(route, progress, followers, obstacles, radii, np.empty(0, complex), scene.dt)
    return positions


def _plan_scene_route(chance: Chance, scene: Scene, slots: Points, distance: float, in_file: bool) -> Route:
    """Plan a way to three goals. A file can round a hairpin, but a wide body must wait for its flank."""
    depth, width = np.abs(slots.real).max(), np.abs(slots.imag).max()
    length = distance + (depth if in_file else 0)
    tightest = max(0.25 * depth, 2 * width) if in_file else max(0.8 * depth, 1.3 * width)
    tightest = max(tightest, scene.speed * max(1.0, 1.5 * scene.dt))
    turn_radius = tightest * chance.between(1, chance.one_of((2, 8)))
    bends = chance.normal(0, chance.one_of((0.05, 0.4, 1.5, 2.0) if in_file else (0.05, 0.3, 1.0)), 3)
    goals = np.cumsum(np.exp(1j * np.cumsum(bends)) * (1.5 * turn_radius + length * chance.uniform(0, 0.5, 3)))
    route: Route = plan_route(0j, 1 + 0j, goals, length, turn_radius)
    return route


def simulate_formation(chance: Chance, scene: Scene, shape: Shape, spacing: float) -> Points:
    """Simulate a squad that holds `shape`. It sets out along x. The larger it is, the likelier it stands in ranks."""
    in_ranks = scene.sloppy > 0 and chance.happens(min(0.75, 0.05 * (scene.units - 1)))
    if in_ranks and (slots := draw_filled(chance, scene.units, shape.filling)) is not None:
        spacing = max(spacing, SHORTEST_BLOCK_M / max(np.ptp(slots.real), np.ptp(slots.imag)))
        scene = replace(scene, sloppy=scene.sloppy * min(1, 0.4 + scene.units / 30))  # or a few would be any shape
    else:
        slots = shape.slots(chance, scene.units, scene.sloppy)
    slots = (slots + _misjudge_slots(chance, slots, shape.slack, scene.sloppy)) * spacing
    if shape.squeezed:
        slots *= min(1, HUDDLE_RADIUS_M * math.sqrt(scene.units) / np.abs(slots - slots.mean()).max())
        if scene.sloppy and chance.happens(0.33):
            return _milling(chance, scene, slots) if chance.happens(0.75) else _riding(chance, scene)
    # At arm's length, the only way to follow someone is in their footsteps.
    in_file = shape.bends and scene.sloppy > 0 and (spacing < 1.2 or chance.happens(0.6))
    # Nobody faces exactly the way that the squad goes.
    askew = chance.normal(0, (0.05 if in_file else 0.17) * scene.sloppy)
    return _march_party(chance, scene, slots * cmath.exp(1j * askew), spacing, in_file)


def _milling(chance: Chance, scene: Scene, places: Points) -> Points:
    """The squad is a huddle that goes nowhere: some stand, some wander about in it, and all may have just run in."""
    clock = np.linspace(0, scene.dt * (scene.steps - 1), scene.steps)
    restless = chance.random(scene.units) < chance.random()
    wandering = drift(chance, clock, scene.units, 0.3 * places.std(), chance.between(0.1, 2.5))
    still_to_go = np.maximum(0, chance.uniform(-0.5, 0.5) * clock[-1] - clock) * scene.speed
    positions: Points = places + restless * wandering - still_to_go[:, None]
    return positions


def _riding(chance: Chance, scene: Scene) -> Points:
    """Everyone is in one vehicle. A game reports either their seats or just the vehicle's position."""
    seat = np.arange(scene.units)
    seats = (seat // 2 * min(chance.uniform(0.5, 2), 10 / scene.units) + 1j * (seat % 2)) * chance.one_of((0, 0.8, 1.5))
    drive = replace(scene, speed=chance.between(7, 45), sloppy=0.0)
    return _march_party(chance, drive, seats.astype(complex), 0.1)


def simulate_disorder(chance: Chance, scene: Scene) -> Points:
    """Simulate one of the ways of being in no formation."""
    ways = 6 * [_scattered] + 4 * [_split] + 5 * [_mob] + [_crabwise, _breaking_up, _square]
    return chance.one_of(ways)(chance, scene)


def _scattered(chance: Chance, scene: Scene) -> Points:
    """Everyone goes their own way, or stands."""
    radius = _radius_beyond_huddle(chance, scene.units)
    places = _stretch_points(chance, chance.disc(scene.units), 3.0) * radius
    speeds = scene.speed * chance.uniform(0.4, 1.4, scene.units) * (chance.random(scene.units) > chance.random() ** 2)
    bearings = chance.uniform(0, 2 * np.pi, scene.units)
    if chance.happens(0.25):  # closing on a fight, or fleeing it
        bearings = np.angle(places * chance.one_of((1, -1))) + chance.normal(0, 0.4, scene.units)
    bearings = bearings + np.cumsum(chance.normal(0, 0.25 * scene.dt**0.5, (scene.steps, scene.units)), axis=0)
    positions: Points = places + np.cumsum(speeds * np.exp(1j * bearings) * scene.dt, axis=0)
    return positions


def _split(chance: Chance, scene: Scene) -> Points:
    """The squad is in two or three parties, each with its own errand."""
    largest = chance.integers(max(2, scene.units // 3), max(2, int(0.76 * scene.units)) + 1)
    second = chance.integers(1, scene.units - largest + 1)
    radius = _radius_beyond_huddle(chance, scene.units) * 1.5
    parties, side = [], chance.direction()
    for size in filter(None, (largest, second, scene.units - largest - second)):
        party = replace(scene, units=int(size), speed=scene.speed * chance.one_of((0.01, 0.6, 1.0, 1.0)))
        spacing = max(1.0, radius * chance.between(0.02, 0.3))
        positions = _march_party(chance, party, chance.blob(party.units) * spacing / 2, spacing)
        parties.append((positions - positions.mean()) * chance.direction() + side * radius * chance.uniform(0.6, 1))
        side *= cmath.exp(1j * chance.uniform(1.8, 2.6))
    return np.concatenate(parties, axis=1)


def _mob(chance: Chance, scene: Scene) -> Points:
    """Everyone goes the same way, in no order. Three or four who do that are often in a formation by chance."""
    if scene.units <= 4 and not scene.halts and chance.happens(0.8):
        return _scattered(chance, scene)
    radius = _radius_beyond_huddle(chance, scene.units)
    slots = _stretch_points(chance, chance.disc(scene.units), 1.5) * radius
    return _march_party(chance, scene, slots, radius / math.sqrt(scene.units))


def _square(chance: Chance, scene: Scene) -> Points:
    """The squad stands in ranks that are about as deep as they are wide, and too far apart to be a huddle."""
    if scene.units < 6:
        return _scattered(chance, scene)
    block = draw_block(chance, scene.units, round(math.sqrt(scene.units)))
    depths = block.real / np.ptp(block.real) * chance.between(0.8, 1.25)
    slots = np.asarray(depths + 1j * block.imag / np.ptp(block.imag), np.complex128)
    side = 1.4 * _radius_beyond_huddle(chance, scene.units)
    return _march_party(chance, scene, slots * side, side / math.sqrt(scene.units))


def _crabwise(chance: Chance, scene: Scene) -> Points:
    """A formation's outline travels the wrong way, such as a slanting row or a wedge in reverse."""
    shape, degrees = chance.one_of(((LINE, (42, 52)), (WEDGE, (120, 180))))
    spacing = chance.between(2 * CLUSTER.spacing_m[1], 80.0)
    slots = shape.slots(chance, scene.units, scene.sloppy) * cmath.exp(1j * math.radians(chance.uniform(*degrees)))
    return _march_party(chance, scene, slots * spacing, spacing)


def _breaking_up(chance: Chance, scene: Scene) -> Points:
    """The outline of a formation is still there, but everyone is running off in a direction of their own."""
    shape = chance.one_of([shape for shape in SHAPES if shape.min_units <= scene.units and not shape.squeezed])
    slots = shape.slots(chance, scene.units, scene.sloppy) * chance.between(6, 100)
    bearings = 2 * np.pi * (chance.permutation(scene.units) / scene.units + chance.random())
    velocities = chance.uniform(2, 6, scene.units) * np.exp(1j * (bearings + chance.normal(0, 0.4, scene.units)))
    positions: Points = slots + velocities * scene.dt * np.arange(scene.steps)[:, None]
    return positions


def _radius_beyond_huddle(chance: Chance, units: int) -> float:
    return math.sqrt(units) * HUDDLE_RADIUS_M * chance.between(1.8, chance.one_of((8, 8, 60, 60, 800)))


def _stretch_points(chance: Chance, points: Points, most: float) -> Points:
    stretched: Points = (points.real * chance.between(1, most) + 1j * points.imag) * chance.direction()
    return stretched


def add_recording_faults(chance: Chance, positions: Points, spare: int) -> Points:
    """Add what a game does to a recording: deaths, joins, vehicles, respawns and stale positions.

    A unit that is absent has NaN. The squad has `spare` more units than its formation needs. The label stays true.
    """
    steps, units = positions.shape
    positions = positions.copy()
    if spare >= 2 and chance.happens(0.08):  # a death or a late join, which leaves a gap in the shape
        when = chance.integers(steps)
        positions[slice(when, None) if chance.happens(0.7) else slice(when), chance.integers(units)] = np.nan
    elif units >= 4 and chance.happens(0.08):
        positions = np.column_stack([positions, _straggler_track(chance, positions)])
    if chance.happens(0.04):  # passengers, who are reported at their driver's position
        positions = np.column_stack([positions, positions[:, chance.integers(units, size=chance.integers(1, 5))]])
    if chance.happens(0.1):  # a client whose update did not arrive in time
        stale = chance.random(positions[1:].shape) < 0.2
        positions[1:][stale] = positions[:-1][stale]
    return positions


def _straggler_track(chance: Chance, positions: Points) -> Points:
    """Return the track of one more unit well away from the rest, who follows, stands, or has just respawned there."""
    centre = positions.mean(axis=1)
    away = (np.abs(positions[0] - centre[0]).max() + 2) * chance.between(2.5, 12) * chance.direction()
    track: Points = centre.mean() + away + (centre - centre.mean()) * chance.one_of((0, 1, 1, chance.direction()))
    if chance.happens(0.2):
        track[: chance.integers(len(track))] += 1000 * chance.direction()
    return track
