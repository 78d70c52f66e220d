"""A default run on Hopper as a process, beside another checkout's: `python -m benchmarks.whole_run FOLDER`.

Run it on an idle machine. A short run first fills the cache of compiled code. The peak is the training process's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# `fit`, with a note of the moment of its first frame, and of its peak memory.
PROGRAM = """
import os, resource, sys, time
from gymnasium.wrappers import TimeLimit
from lit_tennis import fit
def first_step(self, action, step=TimeLimit.step):
    TimeLimit.step = step
    print(time.time(), flush=True)
    return step(self, action) if sys.argv[1] == "whole" else os._exit(0)
TimeLimit.step = first_step
fit.main(["--task=Hopper-v4", "--trainer.enable_progress_bar=false", *sys.argv[2:]])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
"""
IMPORTS = {
    "torch and Lightning": "torch, pytorch_lightning",
    "those, TorchRL, numba and MuJoCo": "torch, pytorch_lightning, torchrl.collectors, numba, gymnasium.envs.mujoco",
}


def run(program: str, *arguments: str, checkout: Path, folder: str) -> tuple[float, list[bytes]]:
    """Return when a process began, and the lines that it printed."""
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve()), "LIT_TENNIS_CACHE": folder}
    environment["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command, start = [sys.executable, "-c", program, *arguments], time.time()
    return start, subprocess.check_output(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL).splitlines()


def seconds_to_first_line(program: str, checkout: Path, folder: str) -> float:
    runs = [run(program, "start", checkout=checkout, folder=folder) for _ in range(3)]
    return statistics.median(float(lines[0]) - start for start, lines in runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="such as a clone at an earlier release")
    parser.add_argument("--seeds", type=int, nargs="*", default=[261, 262, 263])
    args, ours = parser.parse_args(), Path(__file__).parents[1]
    cases = {"other": (args.other, 1), "ours": (ours, 1), "ours on two threads": (ours, 2)}
    with tempfile.TemporaryDirectory() as folder:
        for checkout, threads in cases.values():
            short = "--data.random_frames=256", "--run.max_frames=320", "--run.final_episodes=0"
            run(PROGRAM, "whole", *short, f"--run.threads={threads}", checkout=checkout, folder=folder)
        for name, modules in IMPORTS.items():
            program = f"import time, {modules}; print(time.time())"
            print(f"Importing {name}: {seconds_to_first_line(program, ours, folder):.2f} s", flush=True)
        for name in ("other", "ours"):
            print(f"First frame, {name}: {seconds_to_first_line(PROGRAM, cases[name][0], folder):.2f} s", flush=True)
        for seed in args.seeds:
            for name, (checkout, threads) in cases.items():
                options = f"--seed_everything={seed}", f"--run.threads={threads}"
                start, lines = run(PROGRAM, "whole", *options, checkout=checkout, folder=folder)
                print(f"Seed {seed}, {name}: {time.time() - start:.0f} s, {float(lines[-1]):.0f} MB", flush=True)
