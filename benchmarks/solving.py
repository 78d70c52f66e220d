"""Seconds to solve Tennis: `d4pg`, and Stable-Baselines3 with the settings of `td3`. Run it on an idle machine."""

import math
import subprocess
import sys
import tempfile
from collections import defaultdict

import torch

from benchmarks.common import QUIET, SEEDS, spread, to_solve
from benchmarks.sb3_tennis import sb3_until_solved
from lit_tennis.cli.arguments import build_from
from lit_tennis.runs.store import Store

if __name__ == "__main__":
    seconds, preset = defaultdict(list), build_from(["--config=td3"])
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        store = Store(f"sqlite:///{folder}/mlflow.db", create=True)

        def fit(*options: str) -> None:
            command = [
                sys.executable,
                "-m",
                "lit_tennis.fit",
                "--config=d4pg",
                "--run.final_episodes=0",
                *QUIET,
                *options,
            ]
            subprocess.run(command, env=store.environment(), check=True, stdout=subprocess.DEVNULL)

        fit("--run.max_frames=3000")  # so that the compiled code is there
        for seed in SEEDS:
            fit(f"--seed_everything={seed}", "--run.stop_when_solved=true")
            seconds["lit-tennis"].append(store.find("latest").data.metrics.get("solved/seconds", math.inf))
            seconds["SB3"].append(to_solve(sb3_until_solved(preset, seed, max_frames=400_000), "seconds"))
    for name, values in seconds.items():
        print(f"{name}: {spread(values, '.1f')} s to solve")
