"""What each rule of the defaults is worth: train without it on the suite, and on three of MuJoCo's bodies.

The suite's held-out tasks take no part, so that they inform no default. A run that the MLflow store has already is not
made again. It needs the extra `mujoco`.
"""

import argparse
import statistics

from benchmarks.common import SECONDS, fit_once, runs_named, spread
from benchmarks.ordinary import marks, tuning
from benchmarks.ordinary.base import TASKS
from benchmarks.ordinary.training import SCORE, measure
from lit_tennis.runs.store import Store

CHANGES = {
    "d4pg_auto": {},
    "adam": {"model": {"precondition": False}},
    "uniform": {"data": {"recency": 0}},
    "first_critic": {"model": {"climb_all_critics": False}},
    "1_step": {"data": {"n_step": 1}},
    "3_step": {"data": {"n_step": 3}},
    "no_holds": {"data": {"random_hold": 1}},
    "no_novelty": {"data": {"novelty_bonus": 0}},
    "long_horizon": {"data": {"gamma": 0.99}},
}
SUITE = [name for name, task in TASKS.items() if task.__module__ == tuning.__name__]
BODIES, BODY_FRAMES = ["Ant-v4", "HalfCheetah-v4", "Hopper-v4"], 50_000


def train(store: Store, change: str, task: str, seed: int) -> None:
    if task not in BODIES:
        return measure(change, task, seed, CHANGES[change])
    options = [f"--task={task}", f"--run.max_frames={BODY_FRAMES}", "--run.final_episodes=20"]
    options += [f"--{part}.{key}={value}" for part, each in CHANGES[change].items() for key, value in each.items()]
    fit_once(store, "defaults", f"{change}-short-{task}", seed, *options)


def row(store: Store, change: str) -> str:
    """Return the suite's tasks that fail, the motor's and each body's score, and the bodies' CPU seconds."""
    scores = {name: [run.data.metrics[SCORE] for run in runs_named(store, f"{change}-{name}")] for name in SUITE}
    medians = {name: statistics.median(each) for name, each in scores.items() if each}
    failed = [f"{name} ({score:.3g})" for name, score in medians.items() if not marks.passes(TASKS[name], score)]
    bodies = [[run.data.metrics for run in runs_named(store, f"{change}-short-{body}")] for body in BODIES]
    motor = [run.data.metrics[SCORE] for run in runs_named(store, f"{change}-motor")]
    cells = [spread(motor, ".2f") if motor else ""]
    cells += [spread([run["eval/fresh_score"] for run in runs]) if runs else "" for runs in bodies]
    seconds = sum(statistics.median(run[SECONDS] for run in runs) for runs in bodies if runs)
    passed = f"{len(medians) - len(failed)} of {len(medians)}"
    return f"| `{change}` | {passed} | {', '.join(failed)} | {' | '.join(cells)} | {seconds:.0f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--tasks", nargs="*", choices=[*SUITE, *BODIES, "motor"], default=[*SUITE, *BODIES])
    parser.add_argument("--seeds", type=int, nargs="+", default=[261])
    args = parser.parse_args()

    store = Store(create=True)
    print(f"| Change | Passed | Failed, with their scores | Motor | {' | '.join(BODIES)} | The bodies' CPU seconds |")
    for change in args.changes:
        for task in args.tasks:
            for seed in args.seeds:
                train(store, change, task, seed)
        print(row(store, change), flush=True)
