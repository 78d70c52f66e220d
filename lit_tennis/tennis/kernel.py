"""Ticks, steps and resets, compiled over a batch of courts."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numba import njit

from lit_tennis.core.jit import jit
from lit_tennis.tennis import rules
from lit_tennis.tennis.contacts import TICK, find_contacts, push_apart
from lit_tennis.tennis.geometry import mirror
from lit_tennis.tennis.observation import push_frame, restart_stacks
from lit_tennis.tennis.state import BALL, CONTACT, LEFT, MAX_CONTACTS, OBSERVATION_SIZE, RIGHT, Body, Contacts, Court

TICKS_PER_STEP = 5
GRAVITY = 9.81
RACKET_SPEED = 30.0
JUMP_SPEED = 7.0
NET_CLEARANCE = 1.0
BALL_SPEED_LIMIT = 9.0


@njit
def _drive(racket: Body, side: int, move: float, jump: float) -> None:
    if jump > 0.5 and racket.y < rules.RACKET_START_Y:
        racket.vy = JUMP_SPEED
    racket.vx = mirror(side) * RACKET_SPEED * _clip(move, 1.0)
    if mirror(side) * racket.x > -NET_CLEARANCE:
        racket.x = -mirror(side) * NET_CLEARANCE


# No checks for zero, and no counting of references to the arrays (an option that numba does not document).
@njit(error_model="numpy", _nrt=False)  # type: ignore[call-overload]
def move(court: Court, actions: np.ndarray, contacts: Contacts) -> int:
    """Make one tick of the physics, and return a bit for each collider that the ball touches."""
    for side in (RIGHT, LEFT):
        _drive(court.bodies[side], side, actions[side, 0], actions[side, 1])
    ball = court.bodies[BALL]
    ball.vx, ball.vy = _clip(ball.vx, BALL_SPEED_LIMIT), _clip(ball.vy, BALL_SPEED_LIMIT)
    for index in (RIGHT, LEFT, BALL):
        court.bodies[index].vy -= GRAVITY * TICK

    count, touching = find_contacts(court, contacts)
    push_apart(court, contacts, count, True)
    for index in (RIGHT, LEFT, BALL):
        body = court.bodies[index]
        body.x += TICK * body.vx
        body.y += TICK * body.vy
    push_apart(court, contacts, count, False)
    return touching


@njit
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@njit
def clear_result(court: Court) -> None:
    court.rewards[RIGHT] = court.rewards[LEFT] = 0.0
    court.fault = False


@njit
def restart(court: Court) -> None:
    """Begin an episode. The ball is left alone: only a fault serves."""
    court.steps = 0
    rules.place_rackets(court)
    restart_stacks(court)


@njit
def copy_stacks(court: Court, observation: np.ndarray) -> None:
    for side in range(2):
        for place in range(OBSERVATION_SIZE):
            observation[side, place] = court.stacks[side, place]


def _compile(source_digest: str) -> tuple[Callable[..., None], Callable[..., None]]:
    """numba's cache sees edits to this file alone. It also hashes closures, so the digest covers the other files."""

    @jit
    def step(courts: np.ndarray, actions: np.ndarray, final_observation: np.ndarray, truncated: np.ndarray) -> None:
        _ = source_digest
        contacts = np.empty(MAX_CONTACTS, CONTACT)
        for index, court in enumerate(courts):
            clear_result(court)
            for _tick_number in range(TICKS_PER_STEP):
                rules.apply_rules(court, move(court, actions[index], contacts))
            court.steps += 1
            push_frame(court)
            copy_stacks(court, final_observation[index])
            truncated[index] = court.steps >= rules.STEP_LIMIT and not court.fault
            if court.fault or truncated[index]:
                restart(court)

    @jit
    def reset(courts: np.ndarray, mask: np.ndarray) -> None:
        _ = source_digest
        contacts = np.empty(MAX_CONTACTS, CONTACT)
        for index, court in enumerate(courts):
            if mask[index]:
                clear_result(court)
                if court.launched:
                    rules.apply_rules(court, move(court, np.zeros((2, 2), np.float32), contacts))
                else:
                    rules.serve(court)
                    court.launched = True
                restart(court)

    return step, reset


_sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
SOURCE_DIGEST = hashlib.sha256(_sources).hexdigest()
step, reset = _compile(SOURCE_DIGEST)
