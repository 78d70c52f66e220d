"""A GIF of a policy at play."""

import io
import math
import time
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from lit_tennis.core.errors import UserError, require
from lit_tennis.envs import BatchedEnv, Duel, Gymnasium, Task, Tennis
from lit_tennis.envs.pictures import drawing_of, without_a_screen
from lit_tennis.experience.playing.history import Playing
from lit_tennis.experience.playing.seating import Seating
from lit_tennis.policy.saving import SavedPolicy
from lit_tennis.tennis.drawing import draw_court

MOST_PICTURES_A_SECOND = 20
LARGEST_SIDE = 480
SECONDS_OF_PLAY = 10


def rally_gif(
    task: Tennis | Duel, policy: SavedPolicy, seed: int, steps: int, opponent: SavedPolicy | None = None
) -> bytes:
    """In real time. The policy's racket is red, and it changes sides with an opponent after each episode."""
    env, points, pictures = task.make([seed]), np.zeros(2), []
    for observation, side, ended in _play(env, policy, opponent, steps):
        if ended is not None:
            points = (points + (ended > 0))[:: -1 if opponent else 1]
        shown = points if isinstance(task, Duel) else env.returns[0]
        picture = draw_court(observation, shown, red=side, is_duel=isinstance(task, Duel))
        pictures.append(picture.quantize(32, Image.Quantize.FASTOCTREE))
    return _as_gif(pictures, seconds_each=0.1)


def episode_gif(
    task: Task,
    policy: SavedPolicy,
    seed: int,
    steps: int | None,
    opponent: SavedPolicy | None = None,
    patience: float = math.inf,
) -> bytes:
    """At the task's own speed: so many steps, or else ten seconds. It ends early after `patience` seconds of work."""
    if not isinstance(task, Gymnasium):
        raise UserError(f"only Tennis, Gymnasium and PettingZoo tasks can be drawn, and not a {type(task).__name__}")
    with warnings.catch_warnings(action="ignore"), closing(task.make_one(to_render=True)) as env, without_a_screen():
        mode = getattr(env.unwrapped, "render_mode", None)
        require(mode == "rgb_array", f"{task.id} cannot be drawn: it has no render mode rgb_array")
        rate = env.metadata.get("render_fps") or 30
        stride, deadline, pictures = math.ceil(rate / MOST_PICTURES_A_SECOND), time.monotonic() + patience, []
        playing = _play(task.as_courts([env], [seed]), policy, opponent, steps or int(SECONDS_OF_PLAY * rate))
        for _ in islice(playing, None, None, stride):
            pictures.append(_picture(env, task.id))
            if time.monotonic() > deadline and len(pictures) > 1:
                break
    is_blank = not any(each.convert("RGB").getbbox() for each in pictures)
    require(not is_blank, f"{task.id} cannot be drawn here: its `render` gives only black pictures")
    return _as_gif(pictures, seconds_each=stride / rate)


def _play(
    env: BatchedEnv, policy: SavedPolicy, opponent: SavedPolicy | None, steps: int
) -> Iterator[tuple[np.ndarray, int, np.ndarray | None]]:
    """Before each step of one court: its observation, the policy's side, and the returns of an episode just ended."""
    ours, theirs = Playing(policy, env, "the policy"), opponent and Playing(opponent, env, "the opponent")
    seating, observation, ended = opponent and Seating(env.spaces, 1), env.begin(), None
    for _ in range(steps):
        yield observation[0], int(seating.side[0]) if seating else 0, ended
        action = ours(observation)
        played = env.play(seating.actions(action, theirs(observation)) if seating and theirs else action)
        observation, ended = env.carry_on(played), played.ending[0, 2:] if played.done[0] else None
        ours.follow(played)
        if seating and theirs:
            theirs.follow(played)
            seating.change_sides(played.done)


def _as_gif(pictures: list[Image.Image], seconds_each: float) -> bytes:
    buffer = io.BytesIO()
    pictures[0].save(buffer, "GIF", save_all=True, append_images=pictures[1:], duration=1000 * seconds_each, loop=0)
    return buffer.getvalue()


def _picture(env: Any, name: str) -> Image.Image:
    picture = Image.fromarray(drawing_of(env, name)).convert("RGB")
    picture.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    return picture.quantize(128, Image.Quantize.FASTOCTREE)
