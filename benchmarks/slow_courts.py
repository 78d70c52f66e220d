"""Whole runs on eight courts that sleep 5 ms in each step: `python -m benchmarks.slow_courts [OPTIONS OF fit]`.

Run it on an idle machine. The courts allow 1,600 frames a second side by side, and 200 in turn. The memory is the
peak of the run and all its child processes together, with each shared page counted once.
"""

import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
import psutil
from gymnasium.spaces import Box

ROOT = Path(__file__).parents[1]
WARM_UP = 4_096
RUN = ["--task=benchmarks.slow_courts:Sleepy", "--data.task.courts=8", f"--data.random_frames={WARM_UP}"]
RUN += ["--run.max_frames=12_288", "--run.log_every=1024", "--data.updates_per_frame=0.015625"]  # one for 64 frames
RUN += ["--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false"]


class Sleepy(gymnasium.Env):
    observation_space, action_space = Box(-1, 1, (4,)), Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.goal = 0, self.np_random.uniform(-1, 1, 4).astype(np.float32)
        return self.goal, {}

    def step(self, action):
        time.sleep(0.005)
        self.steps += 1
        return self.goal, -float(np.abs(action - self.goal[:2]).sum()), False, self.steps == 50, {}


def memory_of(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        return sum(each.memory_full_info().pss for each in [process, *process.children(recursive=True)])
    return 0


def measure(*options: str) -> str:
    from lit_tennis.runs.store import Store  # the run imports this module too, for its task

    with tempfile.TemporaryDirectory() as folder:
        uri, start, peak = f"sqlite:///{folder}/mlflow.db", time.perf_counter(), 0.0
        environment = os.environ | {"MLFLOW_TRACKING_URI": uri, "PYTHONPATH": str(ROOT)}
        process = psutil.Popen([sys.executable, "-m", "lit_tennis.fit", *RUN, *options], cwd=folder, env=environment)
        while process.poll() is None:
            peak = max(peak, memory_of(process))
            time.sleep(1)
        if process.returncode:
            raise RuntimeError(f"fit failed: {options}")
        seconds, store = time.perf_counter() - start, Store(uri)
        speeds = store.client.get_metric_history(store.find("latest").info.run_id, "speed/frames_per_second")
    collecting = statistics.median(each.value for each in speeds if each.step <= WARM_UP)
    learning = statistics.median(each.value for each in speeds if each.step > WARM_UP)
    return (
        f"{collecting:,.0f} frames a second in the warm-up, and {learning:,.0f} while learning; "
        f"{seconds:.0f} s in all; {peak / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    results = {choice: measure(f"--data.task.side_by_side={choice}", *sys.argv[1:]) for choice in ("true", "false")}
    for choice, result in results.items():
        print(f"side_by_side {choice}: {result}")
