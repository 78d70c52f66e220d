"""Frames a second of the bare simulator, on one core, under random actions."""

import statistics
import time

import numpy as np

from lit_tennis.tennis import Courts


def frames_per_second(count: int, steps: int = 2000) -> float:
    courts = Courts(range(count))
    actions = np.random.default_rng(0).uniform(-1, 1, (100, count, 2, 2)).astype(np.float32)
    courts.reset()
    courts.step(actions[0])
    start = time.perf_counter()
    for step in range(steps):
        courts.step(actions[step % 100])
    return count * steps / (time.perf_counter() - start)


if __name__ == "__main__":
    for count in (1, 16, 64, 1024):
        print(f"{count:>5} courts: {statistics.median(frames_per_second(count) for _ in range(5)):>12,.0f} frames/s")
