"""Pictures in a Gymnasium task: which parts of a space they are, and how the task draws them."""

import math
import os
import sys
from contextlib import AbstractContextManager
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.vector import SyncVectorEnv

from lit_tennis.core.errors import UserError, first_line, require
from lit_tennis.core.layouts import MASK, Layout, picture
from lit_tennis.core.process_state import environment_defaults
from lit_tennis.core.spaces import LARGEST_BOUND
from lit_tennis.envs.making import is_borrowed

Channels = Literal["auto", "first", "last"]
MOST_CHANNELS = 16
IF_NONE = "If it is no picture, add the wrapper FlattenObservation."


def is_picture(space: gymnasium.Space) -> bool:
    """Return whether a space is bytes in rows and columns, a large grid of shades, or a grid with channels."""
    if not isinstance(space, Box) or len(space.shape) < 2:
        return False
    is_grid, is_shades = sorted(space.shape)[-2] >= 8, (space.low == 0).all() and np.isin(space.high, (1, 255)).all()
    is_bytes = space.dtype == np.uint8 and (space.high == 255).all()
    return bool(is_bytes or (is_grid and (len(space.shape) > 2 or (is_shades and math.prod(space.shape) >= 1024))))


def with_pictures_marked(layout: Layout, space: Any, who: str, channels: Channels) -> Layout:
    if "parts" in layout:
        pairs = zip(layout["parts"], space.values() if isinstance(space, Dict) else space, strict=True)
        return layout | {"parts": [with_pictures_marked(*pair, who, channels) for pair in pairs]}
    if not is_picture(space):
        return layout
    low = float(space.low.min())
    high = float(space.high.max())
    subject = f"data.task: {who} has a picture of {space.shape}"
    if not -LARGEST_BOUND < low < high < LARGEST_BOUND:  # only an engine's export reads them, to scale what it is given
        low, high = 0.0, 1.0
    is_last = len(space.shape) > 2 and _has_channels_last(space.shape[-3:], channels, subject)
    return picture(space.shape, layout["dtype"], channels_last=is_last, low=low, high=high)


def _has_channels_last(shape: tuple[int, ...], channels: Channels, subject: str) -> bool:
    if channels != "auto":
        return channels == "last"
    first, middle, last = shape
    may_be = [
        end <= MOST_CHANNELS and min(middle, other) > max(end, 4) for end, other in ((first, last), (last, first))
    ]
    require(
        any(may_be),
        f"{subject}, whose channels may come first or last: set data.task.channels to first or last. {IF_NONE}",
    )
    return may_be[1]


def without_a_screen() -> AbstractContextManager[Any]:
    """Let MuJoCo and SDL draw with no screen. EGL is asked for only now, since without it MuJoCo's import fails."""
    has_none = sys.platform == "linux" and not os.environ.get("DISPLAY")
    return environment_defaults({"MUJOCO_GL": "egl", "SDL_VIDEODRIVER": "offscreen"} if has_none else {})


def drawing_of(env: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(env.render(), np.uint8)
    except Exception as error:  # each renderer has its own
        hint = " With no screen, MuJoCo needs the library libEGL, or MUJOCO_GL=osmesa." * ("GL" in str(error))
        raise UserError(f"{name} cannot be drawn here: {first_line(error)}.{hint}") from error


class Rendered(gymnasium.Wrapper):
    """This gives the task's drawing, in place of its observation. A first `reset` shows its size."""

    def __init__(self, env: gymnasium.Env, name: str) -> None:
        super().__init__(env)
        require(env.render_mode == "rgb_array", f"data.task.pixels: {name} has no render mode rgb_array")
        self.name = name
        with without_a_screen():
            self.observation_space = Box(0, 255, self.reset(seed=0)[0].shape, np.uint8)

    def reset(self, **arguments: Any) -> tuple[np.ndarray, dict[str, Any]]:
        hidden, info = self.env.reset(**arguments)
        return drawing_of(self.env, self.name), _with_mask_of(hidden, info)

    def step(self, action: Any) -> Any:
        """Drawing is slow, and only the last step of a repeated action is seen. So it waits to be asked."""
        hidden, *outcome, info = self.env.step(action)
        return _Drawing(self.env), *outcome, _with_mask_of(hidden, info)


def _with_mask_of(observation: Any, info: Any) -> Any:
    return {**(info or {}), MASK: observation[MASK]} if isinstance(observation, dict) and MASK in observation else info


class _Drawing:
    def __init__(self, env: gymnasium.Env) -> None:
        self.env = env

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.env.render(), dtype)


def claim_graphics(env: Any) -> None:
    """Make a MuJoCo task's own graphics context current, since it would draw black in one that has closed."""
    for viewer in _viewers(env)[-1:]:
        viewer.make_context_current()


def release_graphics(env: Any) -> None:
    """Free a MuJoCo task's buffers before it closes. The garbage collector would do so in another task's context."""
    for viewer in [] if is_borrowed(env) else _viewers(env):
        viewer.make_context_current()
        viewer.con.free()


def _viewers(env: Any) -> list[Any]:
    envs = env.unwrapped.envs if isinstance(env.unwrapped, SyncVectorEnv) else [env]
    viewers = (getattr(getattr(each.unwrapped, "mujoco_renderer", None), "viewer", None) for each in envs)
    return [viewer for viewer in viewers if hasattr(viewer, "con")]
