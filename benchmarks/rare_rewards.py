"""Goals and demonstrations, with `d4pg_auto`. It needs the extras `mujoco` and `minari`, and gymnasium-robotics.

Each run is a `fit` process in the MLflow experiment `rare_rewards`. A run or a dataset that is there already is not
made again, so the command can be stopped and repeated.
"""

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from pytorch_lightning import Callback, Trainer

from benchmarks.common import SECONDS, SEEDS, command, fit_once, runs_named, spread, train_untracked
from lit_tennis.policy.player import Player
from lit_tennis.runs.store import Store

DATA_SEED = 250
HALF_TRAINED = {"Hopper": 1_000, "HalfCheetah": 4_000}  # training stops at the first policy that passes this
SUCCESS, SCORE, FRAMES = "eval/fresh_success_rate", "eval/fresh_score", "solved/frames"
OFFLINE = ["--run.max_frames=0", "--run.offline_updates=30_000", "--run.eval_every=null"]  # no play picks the policy


class UntilHalfTrained(Callback):
    def __init__(self, score: float, path: Path) -> None:
        self.score, self.path = score, path

    def on_train_batch_end(self, trainer: Trainer, learner: Any, *_: Any) -> None:
        data = learner.trainer.datamodule
        is_near = data.scoreboard.latest and data.scoreboard.latest[-1] >= self.score / 2
        if is_near and statistics.fmean(data.evaluating.fresh(3).scores(learner.networks.live.player())) >= self.score:
            Player(learner.networks.live.exported()).save(self.path)
            trainer.should_stop = True


def half_trained(body: str, seed: int = DATA_SEED) -> str:
    name = f"benchmarks/{body}-{seed}-v0"
    if name not in minari.list_local_datasets():
        path = minari.storage.get_dataset_path(f"{body}-{seed}.pt")
        train_untracked(UntilHalfTrained(HALF_TRAINED[body], path), f"--task={body}-v5", f"--seed_everything={seed}")
        command("record", str(path), f"--output={name}", "--frames=200_000", "--noise=0.1", f"--seed={seed}")
    return name


def scripted_picks() -> str:
    from benchmarks.fetch import scripted_episodes

    if (name := "benchmarks/picks-v0") not in minari.list_local_datasets():
        buffers = []
        for episode in scripted_episodes(50, DATA_SEED):
            seen, is_last = episode["observations"], np.arange(50) == 49
            episode["observations"] = {key: np.array([each[key] for each in seen]) for key in seen[0]}
            buffers.append(EpisodeBuffer(**episode, terminations=is_last & False, truncations=is_last))
        minari.create_dataset_from_buffers(name, buffers, "FetchPickAndPlace-v4")
    return name


def scripted_rallies() -> str:
    if (name := "benchmarks/rallies-v0") not in minari.list_local_datasets():
        command("record", "scripted", f"--output={name}", "--episodes=20", f"--seed={DATA_SEED}")
    return name


class Case(NamedTuple):
    metric: str
    options: list[str]
    dataset: Callable[[], str] | None = None


def fetch(name: str, frames: int) -> list[str]:
    return [f"--task=benchmarks.fetch:Fetch{name}-v4", f"--run.max_frames={frames}"]


TENNIS = ["--task=Tennis", "--run.stop_when_solved=true", "--run.eval_every=null", "--run.final_episodes=0"]
CASES = {
    "reach": Case(SUCCESS, fetch("Reach", 10_000)),
    "push": Case(SUCCESS, fetch("Push", 200_000)),
    "pick": Case(SUCCESS, fetch("PickAndPlace", 50_000), scripted_picks),
    "tennis": Case(FRAMES, TENNIS),
    "tennis_shown": Case(FRAMES, TENNIS, scripted_rallies),
}
for each in HALF_TRAINED:
    CASES[each.lower()] = case = Case(SCORE, [f"--task={each}-v5", *OFFLINE], lambda body=each: half_trained(body))
    CASES[f"{each.lower()}_cloned"] = case._replace(
        options=[*case.options, "--data.cloning=1e4", "--run.offline_updates=10_000"]
    )


def measure(store: Store, name: str, seeds: list[int]) -> None:
    metric, options, dataset = CASES[name]
    options, data = ["--run.final_episodes=100", *options], ""
    if dataset:
        options.append(f"--data.demonstrations={dataset()}")
        returns = [episode.rewards.sum() for episode in minari.load_dataset(dataset())]
        data = f"; the data's mean return is {np.mean(returns):,.2f}"
    for seed in seeds:
        fit_once(store, "rare_rewards", name, seed, *options)
    runs = [run.data.metrics for run in runs_named(store, name)]
    figures = spread([run.get(metric, np.inf) for run in runs], ".0%" if metric == SUCCESS else ",.0f")
    seconds = spread([run[SECONDS] for run in runs])
    print(f"{name}: {metric} {figures} over {len(runs)} runs, in {seconds} CPU seconds{data}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS[:3])
    args = parser.parse_args()
    for each in args.cases:
        measure(Store(create=True), each, args.seeds)
