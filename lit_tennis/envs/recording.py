"""A GIF of a policy at play."""

import io
import math
import time
import warnings
from collections.abc import Iterator
from contextlib import closing

import numpy as np
from PIL import Image

from lit_tennis.core.errors import UserError, first_line, require
from lit_tennis.envs.base import Task
from lit_tennis.envs.gym import Gymnasium, GymnasiumEnv
from lit_tennis.policy.saving import SavedPolicy

MOST_PICTURES_A_SECOND = 20
LARGEST_SIDE = 480
SECONDS_OF_PLAY = 10


def episode_gif(task: Task, policy: SavedPolicy, seed: int, steps: int | None, patience: float = math.inf) -> bytes:
    """At the task's own speed: so many steps, or else ten seconds. It ends early after `patience` seconds of work."""
    if not isinstance(task, Gymnasium):
        raise UserError(f"only Tennis and Gymnasium tasks can be drawn, and this is a {type(task).__name__}")
    with warnings.catch_warnings(action="ignore"), closing(task.make_one(to_render=True)) as env:
        require(env.render_mode == "rgb_array", f"{task.id} cannot be drawn: it has no render mode rgb_array")
        court, rate = GymnasiumEnv([env], [seed], None), env.metadata.get("render_fps") or 30
        policy.require_fit(court.spaces, "the policy")
        stride, deadline, pictures = math.ceil(rate / MOST_PICTURES_A_SECOND), time.monotonic() + patience, []
        for step in _play(court, policy, steps or int(SECONDS_OF_PLAY * rate)):
            if step % stride == 0:
                pictures.append(_picture(court, task.id))
                if time.monotonic() > deadline and len(pictures) > 1:
                    break
    buffer = io.BytesIO()
    pictures[0].save(buffer, "GIF", save_all=True, append_images=pictures[1:], duration=1000 * stride / rate, loop=0)
    return buffer.getvalue()


def _play(court: GymnasiumEnv, policy: SavedPolicy, steps: int) -> Iterator[int]:
    observation = court.begin()
    for step in range(steps):
        yield step
        observation = court.carry_on(court.play(policy.act(observation)))


def _picture(court: GymnasiumEnv, name: str) -> Image.Image:
    try:
        picture = Image.fromarray(np.asarray(court.envs[0].render(), np.uint8)).convert("RGB")
    except Exception as error:  # each renderer has its own
        hint = " With no screen, MuJoCo needs MUJOCO_GL=egl or osmesa, and that library." * ("OpenGL" in str(error))
        raise UserError(f"{name} cannot be drawn here: {first_line(error)}.{hint}") from error
    picture.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    return picture.quantize(128, Image.Quantize.FASTOCTREE)
