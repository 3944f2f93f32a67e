"""A test set: simulated people with thumbsticks, who follow a leader's calls as in the paper's session.

This shares no code with the simulator that makes the training data, and works differently. There is no route and no
slot. Each player watches one neighbour, sees them late, and pushes a stick, so errors pass down the squad and grow.
"""

import cmath
import math
from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from squadsense_models.ticks import Squad, Tick

CALLS = ("wedge", "line", "column", "arrow", "cluster", "none")

DT = 0.1
SPRINT = 6.0
DEAD_ZONE = 0.3
SECONDS_A_CALL = (25, 40)
SECONDS_TO_SCATTER = 8

Vectors = NDArray[np.complex128]


def gamepad_sessions(count: int, seed: int, yaw: bool = False) -> Iterator[Tick]:
    """Yield `count` sessions at 10 Hz. In each, 4 to 10 players go through every call in random order.

    A tick is labelled with the call from the moment that everyone has first got near their place.
    With `yaw`, each player looks the way that they believe the squad to be going.
    """
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        players = _Players(rng, int(rng.integers(4, 11)))
        squad = Squad(f"gamepad-{seed}-{number}", None, "alpha")
        ids = tuple(f"p{i}" for i in range(players.count))
        called = [str(call) for call in rng.permutation(CALLS) if call != "arrow" or players.count >= 5]
        moments = (moment for call in called for moment in players.obey(call))
        for step, (positions, label) in enumerate(moments):
            xz = np.column_stack([positions.real, positions.imag])
            yield Tick(squad, round(step * DT, 1), ids, xz, label, yaw=players.yaw(label) if yaw else None)


def _neighbour(call: str, player: int, count: int) -> tuple[int, complex]:
    """Return whom a player watches, and their offset from them: ahead + i * left, in gaps (the paper's figure 4)."""
    side = 1j if player % 2 else -1j
    if call == "column":
        return player - 1, -1
    if call == "line":
        return max(0, player - 2), side
    if call == "wedge":
        return max(0, player - 2), (side - 1) / math.sqrt(2)
    if call == "arrow":
        return max(0, player - 3), (-1, (1j - 1) / math.sqrt(2), (-1j - 1) / math.sqrt(2))[(player - 1) % 3]
    return 0, cmath.exp(2j * math.pi * player / (count - 1))


class _Players:
    """The players of one session. Player 0 leads."""

    def __init__(self, rng: np.random.Generator, count: int) -> None:
        self.count = count
        self._rng = rng
        self._position: Vectors = 4 * self._noise()
        self._velocity = np.zeros(count, complex)
        self._stick = np.zeros(count, complex)
        self._course = rng.uniform(0, 2 * math.pi)
        self._believed_course = np.full(count, self._course)
        self._reaction_ticks = rng.integers(2, 7, count)
        self._eagerness = rng.uniform(0.5, 1.1, count)
        self._seen = deque([(self._position, self._velocity)] * 8, maxlen=8)

    def obey(self, call: str) -> Iterator[tuple[Vectors, str | None]]:
        """Yield everyone's position at each tick of one call, with the label."""
        ticks = int(self._rng.uniform(*SECONDS_A_CALL) / DT)
        return self._roam(ticks) if call == "none" else self._hold_formation(call, ticks)

    def yaw(self, label: str | None) -> NDArray[np.float64]:
        return 90 - np.degrees(np.angle(self._stick) if label == "none" else self._believed_course)

    def _hold_formation(self, call: str, ticks: int) -> Iterator[tuple[Vectors, str | None]]:
        rng = self._rng
        gap = rng.uniform(1.3, 3.0) if call == "cluster" else rng.uniform(3, 9)
        neighbours = [(0, 0j)] + [_neighbour(call, player, self.count) for player in range(1, self.count)]
        watched, aims = (np.array(column) for column in zip(*neighbours, strict=True))
        aims = aims * gap * np.exp(rng.normal(0, 0.18, self.count) + 1j * rng.normal(0, 0.13, self.count))
        walk, turning, halted_for, formed = rng.uniform(1.5, 3.5), 0.0, 0, False
        whim = np.zeros(self.count, complex)
        for _ in range(ticks):
            turning += -0.03 * turning + rng.normal(0, 0.014)
            halted_for = int(rng.uniform(2, 7) / DT) if formed and rng.random() < 0.003 else max(0, halted_for - 1)
            self._course += 0 if halted_for else turning * DT
            self._believed_course += (self._course - self._believed_course) * DT / 1.5
            whim += -0.03 * whim + 0.02 * gap * self._noise()

            positions, velocities = (np.array(past) for past in zip(*self._seen, strict=True))
            their_velocity = velocities[-self._reaction_ticks, watched]
            their_position = positions[-self._reaction_ticks, watched] + their_velocity * self._reaction_ticks * DT
            error = their_position + (aims + whim) * np.exp(1j * self._believed_course) - self._position
            wish = (their_velocity + velocities[-self._reaction_ticks, 0]) / 2 + self._eagerness * error
            wish[0] = 0 if halted_for else (walk if formed else walk / 2) * cmath.exp(1j * self._course)
            formed = formed or bool(np.abs(error[1:]).max() < 0.4 * gap + 0.3)
            yield self._push_sticks(wish), call if formed else None

    def _roam(self, ticks: int) -> Iterator[tuple[Vectors, str | None]]:
        """Everyone explores alone, and stands for a while at each place that they reach."""
        centre, radius = self._position.mean(), self._rng.uniform(15, 40)
        errands = centre + radius * self._noise()
        speeds = self._rng.uniform(1.5, 5, self.count)
        for tick in range(ticks):
            bored = (np.abs(errands - self._position) < 2) & (self._rng.random(self.count) < 0.03)
            errands = np.where(bored, centre + radius * self._noise(), errands)
            to_go = errands - self._position
            wish = to_go * np.minimum(1, speeds / np.abs(to_go))
            yield self._push_sticks(wish), "none" if tick * DT >= SECONDS_TO_SCATTER else None

    def _push_sticks(self, wish: Vectors) -> Vectors:
        """Move one tick. A thumb is re-aimed about three times a second, shakily, and an avatar has inertia."""
        shaky = wish * np.exp(0.12 * self._noise())
        shaky = np.where(np.abs(shaky) < DEAD_ZONE, 0, shaky * SPRINT / np.maximum(SPRINT, np.abs(shaky)))
        self._stick = np.where(self._rng.random(self.count) < 0.3, shaky, self._stick)
        self._velocity = self._velocity + (self._stick - self._velocity) * DT / 0.25
        position: Vectors = self._position + self._velocity * DT
        self._position = position
        self._seen.append((position, self._velocity))
        return position

    def _noise(self) -> Vectors:
        noise: Vectors = self._rng.normal(size=self.count) + 1j * self._rng.normal(size=self.count)
        return noise
