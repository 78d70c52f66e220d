"""The presets that need no tuning, on Gymnasium's tasks and on Tennis. It needs the extras `mujoco` and `box2d`.

Each run is a `fit` process in the MLflow experiment `tasks`. A run that is there already is not made again, so the
command can be stopped and repeated. It then prints the table and draws the curves.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from matplotlib.figure import Figure
from mlflow.entities import Run

from benchmarks.common import SEEDS, spread
from lit_tennis.runs.plots import render, score_axes
from lit_tennis.runs.store import Store
from lit_tennis.studies.comparison import Group
from lit_tennis.studies.plots import draw_bands

FRAMES = {
    "Hopper-v4": 100_000,
    "HalfCheetah-v4": 100_000,
    "Walker2d-v4": 100_000,
    "LunarLanderContinuous-v3": 100_000,
    "Ant-v4": 100_000,
    "BipedalWalker-v3": 200_000,
    "Pendulum-v1": 20_000,
    "Tennis": 300_000,
}
TASKS = {"d4pg_auto": list(FRAMES), "td3_auto": list(FRAMES)[:3]}
LAST, SECONDS = "benchmark/last_score", "benchmark/seconds"


def command(name: str, *arguments: str) -> tuple[str, float]:
    """What it prints, and its seconds of CPU time, which other runs hardly change. They include any compiling."""
    with subprocess.Popen([sys.executable, "-m", f"lit_tennis.{name}", *arguments], stdout=subprocess.PIPE) as process:
        printed, (_, status, usage) = process.stdout.read().decode(), os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{name} failed: {arguments}")
    return printed, usage.ru_utime + usage.ru_stime


def measured(store: Store, preset: str, task: str) -> list[Run]:
    return [
        run for run in store.runs() if run.info.run_name.startswith(f"{preset}-{task}-") and LAST in run.data.metrics
    ]


def measure(store: Store, preset: str, task: str, seed: int) -> None:
    name = f"{preset}-{task}-{seed}"
    if any(run.info.run_name == name for run in measured(store, preset, task)):
        return
    options = [f"--config={preset}", f"--task={task}", f"--seed_everything={seed}", f"--run.max_frames={FRAMES[task]}"]
    options += [f"--run.name={name}", "--run.experiment=tasks", f"--run.stop_when_solved={task == 'Tennis'}"]
    _, seconds = command("fit", *options, "--trainer.enable_progress_bar=false")
    run = store.find(name)
    last, _ = command(
        "evaluate", str(store.require_file(run, "last.ckpt")), "--episodes=20", f"--seed={seed}", "--json"
    )
    store.client.log_metric(run.info.run_id, SECONDS, seconds)
    store.client.log_metric(run.info.run_id, LAST, json.loads(last)["score"])
    print(f"{name}: {run.data.metrics['eval/fresh_score']:.1f} in {seconds:.0f} s", flush=True)


def report(store: Store, output: Path) -> None:
    figure = Figure(figsize=(12, 5.4), layout="constrained")
    print("| Preset | Task | Runs | Best policy | Last policy | CPU seconds | Frames to solve |")
    for task, axes in zip(FRAMES, figure.subplots(2, 4).flat, strict=True):
        groups = [Group(preset, measured(store, preset, task), {}) for preset in TASKS]
        draw_bands(score_axes(axes, task), store, groups, "eval/score")
        for group in (group for group in groups if group.runs):
            metrics, style = [run.data.metrics for run in group.runs], ".2f" if task == "Tennis" else ",.0f"
            cells = [spread([run[key] for run in metrics], style) for key in ("eval/fresh_score", LAST)]
            cells += [spread([run.get(key, float("inf")) for run in metrics]) for key in (SECONDS, "solved/frames")]
            print(f"| `{group.name}` | {task} | {len(metrics)} | {' | '.join(cells)} |")
    figure.legend(figure.axes[0].lines, TASKS, loc="outside lower center", ncols=len(TASKS), frameon=False)
    output.write_bytes(render(figure, "png"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--presets", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--tasks", nargs="+", choices=FRAMES, help="default: all for d4pg_auto, and three for td3_auto")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS[:3])
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    parser.add_argument("--output", type=Path, default=Path("tasks.png"))
    args = parser.parse_args()

    store = Store(create=True)
    pairs = [(preset, task) for preset in args.presets for task in args.tasks or TASKS[preset]]
    runs = [(*pair, seed) for seed in args.seeds for pair in pairs]
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(lambda run: measure(store, *run), runs))
    report(store, args.output)
