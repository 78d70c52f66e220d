"""Learning from pictures with `d4pg_auto`: its scores, its speed beside Stable-Baselines3, and its memory.

`scores` needs the extra `dm-control`, and libEGL. Its runs are kept in the MLflow experiment `pictures`, and one that
is there already is not made again.
"""

import argparse
import multiprocessing
import resource
import time

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import FrameStackObservation, ReshapeObservation

import lit_tennis
from benchmarks.common import SECONDS, SEEDS, Stopwatch, runs_named, spread, train_untracked
from lit_tennis.runs.store import Store

REPEATS = {"cartpole-swingup": 8, "ball_in_cup-catch": 4, "finger-spin": 2}
STEPS = 100_000
DRAWING = "benchmark/drawing_seconds"
BATCH, TIMED = 64, {"lit-tennis": 1_000, "Stable-Baselines3": 100}


class Static(gymnasium.Env):
    """Pictures of noise, which cost nothing to draw."""

    observation_space, action_space = Box(0, 255, (3, 64, 64), np.uint8), Box(-1, 1, (2,))
    frames = np.random.default_rng(0).integers(256, size=(101, 3, 64, 64), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.frames[0], {}

    def step(self, action):
        self.time += 1
        return self.frames[self.time], -float(np.square(action).sum()), False, self.time == 100, {}


def measure(task: str, seed: int) -> None:
    """In a process of its own, so that all its CPU time is this run's."""
    from benchmarks.drawn import Drawn

    own = {"options": {"name": task}, "pixels": True, "action_repeat": REPEATS[task]}
    run = {"name": f"{task}-{seed}", "experiment": "pictures", "eval_every": None, "final_episodes": 10}
    quiet = {"enable_progress_bar": False}
    lit_tennis.train(
        "benchmarks.drawn:control",
        "d4pg_auto",
        STEPS // REPEATS[task],
        seed,
        data={"task": own},
        run=run,
        trainer=quiet,
    )
    store = Store()
    for key, value in ((DRAWING, Drawn.seconds), (SECONDS, time.process_time() - Drawn.seconds)):
        store.client.log_metric(store.find(run["name"]).info.run_id, key, value)


def scores(tasks: list[str], seeds: list[int]) -> None:
    store = Store(create=True)
    for task in tasks:
        for seed in seeds:
            if f"{task}-{seed}" not in [run.info.run_name for run in runs_named(store, task)]:
                (process := multiprocessing.get_context("spawn").Process(target=measure, args=(task, seed))).start()
                process.join()
        runs = [run.data.metrics for run in runs_named(store, task)]
        score, seconds, drawing = (spread([run[key] for run in runs]) for key in ("eval/fresh_score", SECONDS, DRAWING))
        print(f"{task}: {score} over {len(runs)} runs, in {seconds} CPU seconds, and {drawing} more for drawing")


def ours() -> float:
    options = ["--task=benchmarks.pictures:Static", f"--data.batch_size={BATCH}", "--data.random_frames=128"]
    train_untracked(stopwatch := Stopwatch(), *options, f"--run.max_frames={256 + TIMED['lit-tennis']}")
    return stopwatch.updates_per_second


def theirs() -> float:
    from stable_baselines3 import TD3

    env = ReshapeObservation(FrameStackObservation(Static(), 3), (9, 64, 64))
    model = TD3("CnnPolicy", env, buffer_size=2_000, learning_starts=128, batch_size=BATCH, device="cpu").learn(138)
    start = time.perf_counter()
    model.learn(TIMED["Stable-Baselines3"], reset_num_timesteps=False)
    return TIMED["Stable-Baselines3"] / (time.perf_counter() - start)


def speed() -> None:
    torch.set_num_threads(1)
    turns = [(ours(), theirs()) for _ in range(3)]
    for name, rates in zip(TIMED, zip(*turns, strict=True), strict=True):
        print(f"{name}: {spread(rates, '.1f')} steps a second")
    print(f"ratio: {spread([first / second for first, second in turns], '.1f')}")


def memory(size: int) -> None:
    """A whole run with its checkpoint. Nearly all its frames are random, since updates take no further memory."""
    lit_tennis.train(
        Static,
        max_frames=STEPS,
        data={"random_frames": STEPS - 200, "picture_size": size},
        run={"eval_every": None, "final_episodes": 1},
    )
    print(f"peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("figure", choices=["scores", "speed", "memory"])
    parser.add_argument("--tasks", nargs="+", choices=REPEATS, default=list(REPEATS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS[:3])
    parser.add_argument("--size", type=int, default=32, help="for `memory`, data.picture_size")
    args = parser.parse_args()
    {"scores": lambda: scores(args.tasks, args.seeds), "speed": speed, "memory": lambda: memory(args.size)}[
        args.figure
    ]()
