"""The shapes of the court, ball and rackets, and the gaps between them."""

import math
from typing import NamedTuple

from numba import njit

from lit_tennis.tennis.state import LEFT, Body


class Box(NamedTuple):
    """This is a rectangle, by its centre and half extents."""

    x: float
    y: float
    half_width: float
    half_height: float


BALL_RADIUS = 0.5

WALL_X = 12.27
FLOOR_Y = -3.25
LEFT_WALL = Box(-13.0, 0.0, 0.73, 30.45)
RIGHT_WALL = Box(13.0, 0.0, 0.73, 30.45)
NET = Box(0.0, -3.0, 0.05, 2.0)
LEFT_FLOOR = Box(-6.25, -3.5, 6.25, 0.25)
RIGHT_FLOOR = Box(6.25, -3.5, 6.25, 0.25)
TRIGGER = Box(0.0, 4.0, 0.0, 5.0)  # above the net; the ball pays as it leaves

# A racket is a tilted box. Its own x axis is the normal of its face, which points up and towards the net.
FACE_X, FACE_Y = math.cos(math.radians(55)), math.sin(math.radians(55))
RACKET = Box(-0.5, 0.0, 0.55, 0.9375)
RACKET_BEHIND = (RACKET.half_width - RACKET.x) * FACE_X + RACKET.half_height * FACE_Y
RACKET_BELOW = (RACKET.half_width - RACKET.x) * FACE_Y + RACKET.half_height * FACE_X


@njit
def mirror(side: int) -> float:
    """Return the factor on x that puts an agent on the negative side, where it sees itself."""
    return 1.0 if side == LEFT else -1.0


@njit
def ball_to_box(x: float, y: float, box: Box) -> tuple[float, float, float]:
    """Return the signed gap between a ball at (x, y) and a box, and the normal from the box to the ball.

    Most boxes are far away most of the time, and their gap is given as infinite.
    """
    out_x, out_y = abs(x - box.x) - box.half_width, abs(y - box.y) - box.half_height
    if max(out_x, out_y) > 2 * BALL_RADIUS:
        return math.inf, 0.0, 0.0
    sign_x, sign_y = math.copysign(1.0, x - box.x), math.copysign(1.0, y - box.y)
    if out_x > 0 and out_y > 0:
        to_corner = math.sqrt(out_x * out_x + out_y * out_y)
        return to_corner - BALL_RADIUS, sign_x * out_x / to_corner, sign_y * out_y / to_corner
    if out_x > out_y:
        return out_x - BALL_RADIUS, sign_x, 0.0
    return out_y - BALL_RADIUS, 0.0, sign_y


@njit
def ball_to_racket(ball: Body, racket: Body, side: int) -> tuple[float, float, float]:
    """Return `ball_to_box` in the racket's tilted frame, with the normal turned back into the world's."""
    x, y = mirror(side) * (ball.x - racket.x), ball.y - racket.y
    gap, across, along = ball_to_box(x * FACE_X + y * FACE_Y, y * FACE_X - x * FACE_Y, RACKET)
    return gap, mirror(side) * (across * FACE_X - along * FACE_Y), across * FACE_Y + along * FACE_X
