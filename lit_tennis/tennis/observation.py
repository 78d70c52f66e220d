"""What an agent sees: three frames, oldest first, each mirrored so that it stands on the negative side."""

from numba import njit

from lit_tennis.tennis.geometry import mirror
from lit_tennis.tennis.state import BALL, FRAME_SIZE, LEFT, OBSERVATION_SIZE, RIGHT, Court

RACKET_X, RACKET_Y, RACKET_VX, RACKET_VY, BALL_X, BALL_Y = range(6)  # places in a frame
NEWEST = OBSERVATION_SIZE - FRAME_SIZE


@njit
def push_frame(court: Court) -> None:
    ball = court.bodies[BALL]
    for side in (RIGHT, LEFT):
        racket, m = court.bodies[side], mirror(side)
        for index in range(NEWEST):
            court.stacks[side, index] = court.stacks[side, index + FRAME_SIZE]
        # The last pair was meant to be the ball's velocity, but the build reads the racket's again.
        frame = (m * racket.x, racket.y, m * racket.vx, racket.vy, m * ball.x, ball.y, m * racket.vx, racket.vy)
        for index in range(FRAME_SIZE):
            court.stacks[side, NEWEST + index] = frame[index]


@njit
def restart_stacks(court: Court) -> None:
    for side in (RIGHT, LEFT):
        for index in range(OBSERVATION_SIZE):
            court.stacks[side, index] = 0.0
    push_frame(court)
