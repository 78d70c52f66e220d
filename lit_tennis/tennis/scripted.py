"""A player that sees only its 24 observations: it predicts where the ball will come down, and jumps into it."""

import numpy as np

from lit_tennis.tennis.contacts import TICK
from lit_tennis.tennis.kernel import GRAVITY, TICKS_PER_STEP
from lit_tennis.tennis.observation import BALL_X, BALL_Y, NEWEST, RACKET_X
from lit_tennis.tennis.state import FRAME_SIZE

STEP_SECONDS = TICK * TICKS_PER_STEP

# Found by a cross-entropy search for the highest score.
AIM_HEIGHT = -1.45
AHEAD_OF_BALL = 0.09
AHEAD_PER_SPEED = 0.03
JUMP_LEAD_SECONDS = 0.26
STEERING_GAIN = 0.16
HOME_X = -7.0
OURS_BELOW_X = 1.76


def scripted_player(observation: np.ndarray) -> np.ndarray:
    """Map observations [..., 24] to actions [..., 2]."""
    now, before = observation[..., NEWEST:], observation[..., NEWEST - FRAME_SIZE : NEWEST]
    velocity = before.any(-1, keepdims=True) * (now - before) / STEP_SECONDS  # unknown on an episode's first step
    vx, vy = velocity[..., BALL_X], velocity[..., BALL_Y] - GRAVITY * STEP_SECONDS / 2

    drop = now[..., BALL_Y] - AIM_HEIGHT
    seconds = np.maximum(vy + np.sqrt(np.maximum(vy**2 + 2 * GRAVITY * drop, 0)), 0) / GRAVITY
    landing_x = now[..., BALL_X] + vx * seconds
    ours = landing_x < OURS_BELOW_X

    goal_x = np.where(ours, landing_x + AHEAD_OF_BALL - AHEAD_PER_SPEED * vx, HOME_X)
    move = np.clip(STEERING_GAIN * (goal_x - now[..., RACKET_X]), -1, 1)
    jump = np.where(ours & (seconds < JUMP_LEAD_SECONDS), 1.0, -1.0)
    return np.stack([move, jump], -1).astype(np.float32)
