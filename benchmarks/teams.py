"""Centralised and independent critics, on two tasks of `mpe2` and on Tennis with one policy for each side.

Each run is a `fit` process in the MLflow experiment `teams`. A run that is there already is not made again.
"""

import argparse
import itertools
import math

from benchmarks.common import SECONDS, SEEDS, fit_once, runs_named, spread
from lit_tennis.runs.store import Store

CONTINUOUS = "--data.task.options.continuous_actions=true"
TASKS = {
    "speaker_listener": ["--task=mpe2.simple_speaker_listener_v4:parallel_env", CONTINUOUS, "--run.max_frames=300000"],
    "spread": ["--task=mpe2.simple_spread_v4:parallel_env", CONTINUOUS, "--run.max_frames=500000"],
    "Tennis": ["--model.policy_per=agent", "--run.stop_when_solved=true"],
}
CRITICS = {"centralised": "--model.centralised=true", "independent": "--model.centralised=false"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--presets", nargs="+", choices=("mad4pg", "matd3"), default=["mad4pg"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--critics", nargs="+", choices=CRITICS, default=list(CRITICS))
    parser.add_argument("--seeds", type=int, nargs="+", help="default: five for Tennis, and three for the others")
    args = parser.parse_args()

    store = Store(create=True)
    print("| Preset | Task | Critics | Runs | Fresh score | CPU seconds | Frames to solve |")
    for preset, task, critics in itertools.product(args.presets, args.tasks, args.critics):
        group = f"{preset}-{task}-{critics}"
        for seed in args.seeds or (SEEDS if task == "Tennis" else SEEDS[:3]):
            fit_once(store, "teams", group, seed, f"--config={preset}", *TASKS[task], CRITICS[critics])
        metrics = [run.data.metrics for run in runs_named(store, group)]
        cells = [spread([run["eval/fresh_score"] for run in metrics], ".2f")]
        cells += [spread([run.get(key, math.inf) for run in metrics]) for key in (SECONDS, "solved/frames")]
        print(f"| `{preset}` | {task} | {critics} | {len(metrics)} | {' | '.join(cells)} |", flush=True)
