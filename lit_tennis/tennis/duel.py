"""Our own variant of the game: the same physics, one point an episode, +1 to its winner and -1 to its loser."""

from collections.abc import Callable, Iterable

import numpy as np
from numba import njit

from lit_tennis.core.jit import jit
from lit_tennis.tennis import contacts, kernel, rules
from lit_tennis.tennis.courts import Courts
from lit_tennis.tennis.geometry import mirror
from lit_tennis.tennis.observation import push_frame, restart_stacks
from lit_tennis.tennis.state import BALL, CONTACT, LEFT, MAX_CONTACTS, NOBODY, RIGHT, Contacts, Court
from lit_tennis.tennis.xorshift import uniform

SHOT_CLOCK_TICKS = 200  # four seconds, which is twice the highest lob


class Duels(Courts):
    """`terminated` is a point that was won, and `truncated` is a draw. Every reset serves a new ball."""

    def __init__(self, seeds: Iterable[int], feed_chance: float = 0.0) -> None:
        super().__init__(seeds)
        self._clocks, self._feed_chance = np.zeros(len(self), np.int64), feed_chance

    def _reset(self, mask: np.ndarray) -> None:
        self._courts["launched"][mask], self._courts["touching"][mask], self._clocks[mask] = False, 0, 0
        super()._reset(mask)
        if self._feed_chance:
            _feed(self._courts, mask, self._feed_chance)

    def _step(self, actions: np.ndarray, final_observation: np.ndarray, truncated: np.ndarray) -> None:
        _step(self._courts, self._clocks, actions, final_observation, truncated)

    def _state(self) -> dict[str, np.ndarray]:
        return super()._state() | {"clocks": self._clocks}


@njit
def loser(court: Court, touching: int, clock: int) -> int:
    """Return who loses the point on this tick, if anyone. `clock` counts the ticks since the ball came to its side."""
    side = RIGHT if court.bodies[BALL].x > 0 else LEFT
    for racket in (RIGHT, LEFT):
        if touching & (1 << racket):
            court.last_hitter = racket
    if touching & (1 << contacts.LEFT_WALL | 1 << contacts.RIGHT_WALL | 1 << contacts.NET):
        return side if court.last_hitter == NOBODY else court.last_hitter
    if touching & (1 << contacts.LEFT_FLOOR | 1 << contacts.RIGHT_FLOOR) or clock >= SHOT_CLOCK_TICKS:
        return side
    return NOBODY


@njit
def _launch(court: Court) -> None:
    """Begin with a shot from either side, in place of the serve. Some fall short, and some fly out."""
    ball, court.last_hitter = court.bodies[BALL], RIGHT if uniform(court.random, 0, 1) < 0.5 else LEFT
    forward = mirror(court.last_hitter)
    ball.x, ball.y = -forward * uniform(court.random, 1, 9), 1.0
    ball.vx, ball.vy = forward * uniform(court.random, 2, 9), uniform(court.random, 3, 9)
    restart_stacks(court)


@njit
def _play(court: Court, actions: np.ndarray, found: Contacts, clock: int) -> int:
    """Play a step's ticks, up to the end of the point, and return the clock."""
    for _ in range(kernel.TICKS_PER_STEP):
        was_right = court.bodies[BALL].x > 0
        touching = kernel.move(court, actions, found)
        clock = clock + 1 if was_right == (court.bodies[BALL].x > 0) else 0
        side = loser(court, touching, clock)
        if side != NOBODY:
            court.rewards[side], court.rewards[1 - side], court.fault = -1.0, 1.0, True
            break
    return clock


def _compile(source_digest: str) -> tuple[Callable[..., None], Callable[..., None]]:
    @jit
    def step(
        courts: np.ndarray,
        clocks: np.ndarray,
        actions: np.ndarray,
        final_observation: np.ndarray,
        truncated: np.ndarray,
    ) -> None:
        _ = source_digest
        found = np.empty(MAX_CONTACTS, CONTACT)
        for index, court in enumerate(courts):
            kernel.clear_result(court)
            clocks[index] = _play(court, actions[index], found, clocks[index])
            court.steps += 1
            push_frame(court)
            kernel.copy_stacks(court, final_observation[index])
            truncated[index] = court.steps >= rules.STEP_LIMIT and not court.fault
            if court.fault or truncated[index]:
                clocks[index] = 0
                rules.serve(court)
                kernel.restart(court)

    @jit
    def feed(courts: np.ndarray, mask: np.ndarray, chance: float) -> None:
        _ = source_digest
        for index, court in enumerate(courts):
            if mask[index] and uniform(court.random, 0, 1) <= chance:
                _launch(court)

    return step, feed


_step, _feed = _compile(kernel.SOURCE_DIGEST)
