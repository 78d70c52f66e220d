"""A whole `d4pg` run as a process, beside another checkout's: `python -m benchmarks.whole_run FOLDER`.

Run it on an idle machine. A cold run has an empty cache of compiled code, and an eager one compiles nothing.
The peak is that of the training process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.common import spread

# `fit`, with a note of the moment of its first frame, and of its peak memory.
PROGRAM = """
import resource, sys, time
from lit_tennis import fit
from lit_tennis.tennis import Courts
def first_step(self, actions, step=Courts.step):
    Courts.step = step
    print(time.time())
    return step(self, actions)
Courts.step = first_step
fit.main(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
"""


def measure(checkout: Path, folder: Path, cache: Path, *options: str) -> dict[str, float]:
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve()), "LIT_TENNIS_CACHE": str(cache)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    folder.mkdir(exist_ok=True)
    command, start = [sys.executable, "-c", PROGRAM, "--config=d4pg", *options], time.time()
    lines = subprocess.check_output(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL).splitlines()
    return {"whole s": time.time() - start, "first frame s": float(lines[0]) - start, "peak MB": float(lines[-1])}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="such as a clone at an earlier release")
    parser.add_argument("--turns", type=int, default=3)
    args, ours, results = parser.parse_args(), Path(__file__).parents[1], defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure(
            args.other, folder / "runs", folder / "other", "--run.max_frames=2500", "--run.final_episodes=0"
        )  # makes the store, and warms its cache
        for turn in range(args.turns):
            start = time.time()
            bare = subprocess.check_output(
                [sys.executable, "-c", "import time, torch, pytorch_lightning; print(time.time())"]
            )
            results["bare import", "s"].append(float(bare) - start)
            for case, checkout in (("other", args.other), ("cold", ours), ("warm", ours), ("eager", ours)):
                options = f"--seed_everything={201 + turn}", f"--model.compile={case != 'eager'}"
                figures = measure(
                    checkout, folder / "runs", folder / ("other" if case == "other" else str(turn)), *options
                )
                print(case, figures, flush=True)
                for key, value in figures.items():
                    results[case, key].append(value)
    for (case, key), values in results.items():
        print(f"{case}, {key}: {spread(values, '.1f')}")
