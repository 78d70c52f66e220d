"""Pictures of a policy: a GIF of its play, and what its cameras show it."""

import io
import math
import time
import warnings
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from lit_tennis.core.errors import UserError, require
from lit_tennis.envs import Duel, Gymnasium, Task, Tennis
from lit_tennis.envs.pictures import drawing_of, without_a_screen
from lit_tennis.experience.playing.match import Match
from lit_tennis.experience.replay.buffer import Replay
from lit_tennis.policy.outside import AnyPlayer
from lit_tennis.tennis.drawing import draw_court

MOST_PICTURES_A_SECOND = 20
LARGEST_SIDE = 480
SECONDS_OF_PLAY = 10
MOMENTS, SIDE = 8, 128


def rally_gif(
    task: Tennis | Duel, policy: AnyPlayer, seed: int, steps: int, opponent: AnyPlayer | None = None
) -> bytes:
    """Draw Tennis in real time. The policy's racket is red, and changes sides with an opponent after each episode."""
    env, points, pictures = task.make([seed]), np.zeros(2), []
    match, is_duel, returns = Match(env, policy, opponent), isinstance(task, Duel), np.zeros(2)
    for observation, played in islice(match.steps(env.begin()), steps):
        side = int(match.sides.side[0]) if match.sides else 0
        picture = draw_court(observation[0], points if is_duel else returns, red=side, is_duel=is_duel)
        returns = played.ending[0, 2:] * ~played.done[0]
        if played.done[0]:
            points = (points + (played.ending[0, 2:] > 0))[:: -1 if opponent else 1]
        pictures.append(picture.quantize(32, Image.Quantize.FASTOCTREE))
    return _as_gif(pictures, seconds_each=0.1)


def episode_gif(
    task: Task,
    policy: AnyPlayer,
    seed: int,
    steps: int | None,
    opponent: AnyPlayer | None = None,
    patience: float = math.inf,
) -> bytes:
    """Draw so many steps, or else ten seconds, at the task's own speed. It ends after `patience` seconds of work."""
    if not isinstance(task, Gymnasium):
        raise UserError(f"only Tennis, Gymnasium and PettingZoo tasks can be drawn, and not a {type(task).__name__}")
    with warnings.catch_warnings(action="ignore"), closing(task.make_one(to_render=True)) as env, without_a_screen():
        mode = getattr(env.unwrapped, "render_mode", None)
        require(mode == "rgb_array", f"{task.id} cannot be drawn: it has no render mode rgb_array")
        rate = env.metadata.get("render_fps") or 30
        stride, deadline, pictures = math.ceil(rate / MOST_PICTURES_A_SECOND), time.monotonic() + patience, []
        courts, steps = task.as_courts([env], [seed]), steps or int(SECONDS_OF_PLAY * rate)
        for _ in islice(Match(courts, policy, opponent).steps(courts.begin()), 0, steps, stride):
            pictures.append(_picture(env, task.id))
            if time.monotonic() > deadline and len(pictures) > 1:
                break
    is_blank = not any(each.convert("RGB").getbbox() for each in pictures)
    require(not is_blank, f"{task.id} cannot be drawn here: its `render` gives only black pictures")
    return _as_gif(pictures, seconds_each=stride / rate)


def _as_gif(pictures: list[Image.Image], seconds_each: float) -> bytes:
    buffer = io.BytesIO()
    pictures[0].save(buffer, "GIF", save_all=True, append_images=pictures[1:], duration=1000 * seconds_each, loop=0)
    return buffer.getvalue()


def _picture(env: Any, name: str) -> Image.Image:
    picture = Image.fromarray(drawing_of(env, name)).convert("RGB")
    picture.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    return picture.quantize(128, Image.Quantize.FASTOCTREE)


def camera_views_png(replay: Replay) -> bytes | None:
    """Draw each camera's stored pictures at some recent moments, if the task has any."""
    steps, lines = replay.steps, []
    if not any(part.picture for part in steps.parts.values()) or not len(recent := steps.newest(1000)):
        return None
    stored = steps.read(recent[np.linspace(0, len(recent) - 1, MOMENTS, dtype=int)])["observation"]
    for name, part in steps.parts.items():
        if part.picture:
            planes = stored[name][:, 0].view(MOMENTS, *part.picture).numpy()
            if planes.dtype != np.uint8:  # from the least value to the largest
                planes = np.uint8(255 * (planes - planes.min()) / (np.ptp(planes) or 1))
            colours = planes[:, [-3, -2, -1] if part.picture[0] % 3 == 0 else [-1] * 3]  # of a stack, the last
            line = Image.fromarray(np.concatenate(colours.transpose(0, 2, 3, 1), 1))
            size = MOMENTS * SIDE, SIDE * line.height // part.picture[2]
            lines.append(np.asarray(line.resize(size, Image.Resampling.NEAREST)))
    Image.fromarray(np.concatenate(lines)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
