"""The presets that need no tuning, on Gymnasium's tasks and on Tennis. It needs the extras `mujoco` and `box2d`.

Each run is a `fit` process in the MLflow experiment `tasks`. A run that is there already is not made again, so the
command can be stopped and repeated. It then prints the table and draws the curves.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.common import SECONDS, SEEDS, command, fit_once, runs_named, spread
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
LAST = "benchmark/last_score"


def measure(store: Store, preset: str, task: str, seed: int) -> None:
    options = [f"--config={preset}", f"--task={task}", f"--run.max_frames={FRAMES[task]}", "--run.final_episodes=100"]
    run = fit_once(store, "tasks", f"{preset}-{task}", seed, *options, f"--run.stop_when_solved={task == 'Tennis'}")
    if LAST not in run.data.metrics:
        path = store.require_file(run, "last.ckpt")
        last, _ = command("evaluate", str(path), "--episodes=20", f"--seed={seed}", "--json")
        store.client.log_metric(run.info.run_id, LAST, json.loads(last)["score"])
    print(f"{run.info.run_name}: {run.data.metrics['eval/fresh_score']:.1f}", flush=True)


def report(store: Store, output: Path) -> None:
    figure = Figure(figsize=(12, 5.4), layout="constrained")
    print("| Preset | Task | Runs | Best policy | Last policy | CPU seconds | Frames to solve |")
    for task, axes in zip(FRAMES, figure.subplots(2, 4).flat, strict=True):
        groups = [Group(preset, runs_named(store, f"{preset}-{task}"), {}) for preset in TASKS]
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
