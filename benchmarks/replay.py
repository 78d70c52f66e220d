"""The replay on Tennis: its bytes for a frame, and the cost of a sample as it grows."""

import io
import statistics
import time

import numpy as np
import torch

from lit_tennis.envs.base import Rollout
from lit_tennis.envs.tennis import PARTNERS, TennisEnv
from lit_tennis.experience import Priorities, ScaledReward
from lit_tennis.experience.replay.buffer import Replay
from lit_tennis.experience.replay.shaping import ShapedReward
from lit_tennis.experience.replay.steps import Steps
from lit_tennis.experience.replay.views import NStep, Observations

COURTS, STEPS = 250, 16
SAMPLES = {"256 rows": (1, 256), "a round's 32 batches of 128": (32, 128)}


def filled(frames: int, priorities: Priorities | None) -> Replay:
    """By random play. Its episodes are the shortest, so their first observations add the most."""
    views, reward = [NStep(lambda: 3, 0.99), Observations(1, False)], ShapedReward(PARTNERS, ScaledReward(), None, 0.99)
    replay = Replay(PARTNERS, views, reward, rows=3 * frames, rows_per_slot=2, courts=COURTS, priorities=priorities)
    env, rng = TennisEnv(range(COURTS)), np.random.default_rng(0)
    observation = env.begin()
    for _ in range(frames // (COURTS * STEPS)):
        steps = []
        for _ in range(STEPS):
            played = env.play(rng.uniform(-1, 1, (COURTS, 2, 2)).astype(np.float32))
            unused = np.zeros(COURTS, int)
            steps.append((unused, observation, played.action, unused, unused, *played.outcome[:2], *played[2:]))
            observation = env.carry_on(played)
        rollout = Rollout._make(np.stack(column, 1) for column in zip(*steps, strict=True))
        replay.add(rollout, rollout.reward)
    return replay


def milliseconds(replay: Replay, shape: tuple[int, int], update: int) -> float:
    """With priorities, their update is included."""
    start = time.perf_counter()
    rows = replay.sample(*shape, seed=0, updates=update)
    if replay.priorities:
        replay.update_priorities(rows["index"], torch.rand(len(rows["index"])))
    return 1000 * (time.perf_counter() - start)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for priorities in (None, Priorities()):
        replays = [filled(frames, priorities) for frames in (100_000, 1_000_000)]
        for name, shape in SAMPLES.items():
            times: list[list[float]] = [[], []]
            for turn in range(10):  # in turns, since a machine's speed wanders
                times[turn % 2] += [milliseconds(replays[turn % 2], shape, 100 * turn + each) for each in range(100)]
            small, large = map(statistics.median, times)
            kind = "prioritised" if priorities else "uniform"
            print(
                f"{kind}, {name}: {small:.2f} ms at 100,000 frames, {large:.2f} at 1,000,000: {large / small:.2f} times"
            )
        if not priorities:
            torch.save(replays[0].state_dict(), file := io.BytesIO())
            held = len(replays[0].steps) * Steps.bytes_per_slot(PARTNERS)
            print(
                f"A frame takes {held / 100_000:.0f} bytes in memory, and {file.tell() / 100_000:.0f} in a checkpoint."
            )
