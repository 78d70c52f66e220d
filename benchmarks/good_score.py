"""CPU seconds to a good score: our defaults, SBX's SAC and Stable-Baselines3's TD3, each as its documentation sets it.

Each run is a process with one thread. It plays eight episodes without noise at each interval, and ends at the first
good mean. Its seconds include importing and compiling, and leave out those evaluations.
"""

import argparse
import importlib
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

GOALS = {"Pendulum-v1": (-200, 1_000), "LunarLanderContinuous-v3": (200, 5_000), "Hopper-v5": (2_000, 5_000)}
"""These are each task's good score, and the steps between its evaluations."""
EPISODES, LIMIT_SECONDS, STEPS = 8, 300, 1_000_000


def cpu_seconds() -> float:
    return sum(os.times()[:4])


class Evaluator:
    """This evaluates a policy at each interval, and ends the process once it is good or the time is over."""

    def __init__(self, task: str) -> None:
        self.env, (self.good, self.interval) = gymnasium.make(task), GOALS[task]
        self.evaluations, self.seconds_evaluating = 0, 0.0

    def __call__(self, steps: int, policy: Callable[[], Callable[[np.ndarray], Any]]) -> None:
        if steps // self.interval > self.evaluations:
            self.evaluations, start = steps // self.interval, cpu_seconds()
            act, seconds = policy(), start - self.seconds_evaluating
            score = np.mean([self.episode(act, 10**6 + steps + each) for each in range(EPISODES)])
            self.seconds_evaluating += cpu_seconds() - start
            if score >= self.good or seconds > LIMIT_SECONDS:
                print("\n", json.dumps({"seconds": seconds, "steps": steps, "score": float(score)}), flush=True)
                os._exit(0)

    def episode(self, act: Callable[[np.ndarray], Any], seed: int) -> float:
        (observation, _), score, ends = self.env.reset(seed=seed), 0.0, [False]
        while not any(ends):
            observation, reward, *ends, _ = self.env.step(act(observation))
            score += float(reward)
        return score


def lit_tennis(task: str, seed: int, evaluator: Evaluator) -> None:
    from pytorch_lightning import Callback

    from lit_tennis import train

    class Evaluating(Callback):
        def on_train_batch_end(self, trainer: Any, learner: Any, *_: Any) -> None:
            def policy() -> Callable[[np.ndarray], Any]:
                act = learner.networks.live.player().act
                return lambda observation: act(np.float32(observation))

            evaluator(trainer.datamodule.scoreboard.frames, policy)

    train(task, max_frames=STEPS, seed=seed, run={"eval_every": None}, trainer={"callbacks": [Evaluating()]})


def _learn(model: Any, evaluator: Evaluator) -> None:
    def on_step(*_: Any) -> bool:
        evaluator(model.num_timesteps, lambda: lambda observation: model.predict(observation, deterministic=True)[0])
        return True

    model.learn(STEPS, on_step)


def sbx(task: str, seed: int, evaluator: Evaluator) -> None:
    _learn(importlib.import_module("sbx").SAC("MlpPolicy", task, seed=seed), evaluator)


def stable_baselines3(task: str, seed: int, evaluator: Evaluator) -> None:
    from stable_baselines3 import TD3
    from stable_baselines3.common.noise import NormalActionNoise

    zeros = np.zeros(evaluator.env.action_space.shape or ())
    _learn(TD3("MlpPolicy", task, action_noise=NormalActionNoise(zeros, zeros + 0.1), seed=seed), evaluator)


TRAINERS = {each.__name__: each for each in (lit_tennis, sbx, stable_baselines3)}


def measure(trainer: str, task: str, seed: int, folder: Path) -> dict[str, float]:
    """Make one run, unless its result is in the folder already."""
    if not (file := folder / f"{trainer}-{task}-{seed}.json").exists():
        with tempfile.TemporaryDirectory() as scratch:
            command = [
                sys.executable,
                "-m",
                "benchmarks.good_score",
                "--one",
                "--trainers",
                trainer,
                "--tasks",
                task,
                "--seeds",
                str(seed),
            ]
            fresh = {"LIT_TENNIS_CACHE": scratch, "MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db"}
            environment = os.environ | fresh | {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
            printed = subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL)
        file.write_bytes(printed.splitlines()[-1])
    return json.loads(file.read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainers", nargs="+", choices=TRAINERS, default=list(TRAINERS))
    parser.add_argument("--tasks", nargs="+", choices=GOALS, default=list(GOALS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[261, 262, 263])
    parser.add_argument("--results", type=Path, default=Path("mlruns/good_score"), help="a folder for finished runs")
    parser.add_argument("--one", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # JAX has no setting for one thread
        TRAINERS[args.trainers[0]](args.tasks[0], args.seeds[0], Evaluator(args.tasks[0]))
        sys.exit("it ended before it was good")

    from benchmarks.common import spread

    args.results.mkdir(parents=True, exist_ok=True)
    for name in args.tasks:
        for trainer in args.trainers:
            runs = [measure(trainer, name, seed, args.results) for seed in args.seeds]
            seconds, steps = (
                spread([run[key] if run["score"] >= GOALS[name][0] else math.inf for run in runs])
                for key in ("seconds", "steps")
            )
            print(f"| {name} | {trainer} | {seconds} | {steps} |", flush=True)
