"""DeepMind Control, drawn quickly: `--task benchmarks.drawn:control --data.task.options.name cartpole-swingup`."""

import os
import time

os.environ["MUJOCO_GL"] = "egl"  # it is read as MuJoCo is imported

import gymnasium
import numpy as np
import shimmy  # noqa: F401 (it registers the tasks)
from dm_control.mujoco import Camera

SIDE = 84  # as in DrQ


class Drawn(gymnasium.Wrapper):
    """Without shadows, reflections or multisampling, which take most of the time where there is no GPU."""

    seconds = 0.0
    """Of CPU time, that all copies have spent on drawing."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        env.unwrapped.physics.model.vis.quality.offsamples = 0
        env.unwrapped.physics.model.vis.quality.shadowsize = 0
        env.unwrapped.physics.model.mat_reflectance[:] = 0
        self.camera = Camera(env.unwrapped.physics, SIDE, SIDE, camera_id=0)

    def render(self) -> np.ndarray:
        start = time.process_time()
        picture = self.camera.render().copy()
        Drawn.seconds += time.process_time() - start
        return picture


def control(name: str, render_mode: str | None = None) -> gymnasium.Env:
    return Drawn(gymnasium.make(f"dm_control/{name}-v0", render_mode=render_mode))
