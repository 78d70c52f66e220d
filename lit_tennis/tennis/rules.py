"""Serves, rewards and faults, with the build's quirks."""

from numba import njit

from lit_tennis.tennis import contacts, geometry, xorshift
from lit_tennis.tennis.state import BALL, LEFT, NOBODY, RIGHT, Body, Court

CROSSING_REWARD = 0.1
FAULT_REWARD = -0.01
SERVE_Y = 6.0
RACKET_START_Y = -1.5
STEP_LIMIT = 1001


@njit
def serve(court: Court) -> None:
    distance = xorshift.start_distance(court.random)
    on_left = xorshift.next_word(court.random) % 2 == 0
    _place(court.bodies[BALL], -distance if on_left else distance, SERVE_Y)
    court.last_hitter = NOBODY


@njit
def place_rackets(court: Court) -> None:
    for side in (RIGHT, LEFT):
        _place(court.bodies[side], -geometry.mirror(side) * xorshift.start_distance(court.random), RACKET_START_Y)


@njit
def apply_rules(court: Court, touching: int) -> None:
    """Apply the rules to a finished tick: first the crossing, then whatever the ball has begun to touch."""
    ball = court.bodies[BALL]
    over_net = geometry.ball_to_box(ball.x, ball.y, geometry.TRIGGER)[0] < 0
    if court.over_net and not over_net:
        court.rewards[_answerable(court)] += CROSSING_REWARD
        court.last_hitter = LEFT  # whoever hit it, so a ball that flies out is always the left agent's fault
    court.over_net = over_net

    newly_touching, court.touching = touching & ~court.touching, touching
    if not newly_touching:
        return
    for collider in range(contacts.COLLIDERS):
        if not newly_touching & (1 << collider):
            continue
        if collider in (RIGHT, LEFT):
            court.last_hitter = collider
        elif collider == contacts.LEFT_FLOOR:
            _fault(court, LEFT)
        elif collider == contacts.RIGHT_FLOOR:
            _fault(court, RIGHT)
        else:
            _fault(court, _answerable(court))


@njit
def _answerable(court: Court) -> int:
    """Return the agent that is paid or blamed for the ball's flight. An untouched ball is the right one's."""
    return LEFT if court.last_hitter == LEFT else RIGHT


@njit
def _fault(court: Court, side: int) -> None:
    court.rewards[side] += FAULT_REWARD
    court.rewards[1 - side] = 0.0  # even a crossing paid earlier in this step is lost
    court.fault = True
    serve(court)


@njit
def _place(body: Body, x: float, y: float) -> None:
    body.x, body.y, body.vx, body.vy = x, y, 0.0, 0.0
