"""How long Stable-Baselines3's TD3 needs for the Gymnasium tasks of `benchmarks.tasks`, with its zoo's settings.

Every step after the warm-up does the same work, so it times a few hundred and multiplies. It uses one thread.
"""

import time

import gymnasium
import torch
from stable_baselines3 import TD3

from benchmarks.tasks import FRAMES

ZOO_WARM_UP, WARM_UP, TIMED = 10_000, 300, 400


def seconds_a_step(task: str) -> float:
    """The zoo's layers of 400 and 300, its batch of 256 and its one update a step are the library's defaults."""
    env = gymnasium.make(task)
    model = TD3("MlpPolicy", env, learning_starts=WARM_UP, device="cpu").learn(WARM_UP + 20)
    start = time.perf_counter()
    model.learn(TIMED, reset_num_timesteps=False)
    return (time.perf_counter() - start) / TIMED


if __name__ == "__main__":
    torch.set_num_threads(1)
    for task in (task for task in FRAMES if "-v" in task):
        step, frames = seconds_a_step(task), FRAMES[task]
        print(f"{task}: {1000 * step:.1f} ms a step, so {step * (frames - ZOO_WARM_UP):,.0f} s", flush=True)
