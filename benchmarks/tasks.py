"""The presets that need no tuning, on many bodies. It needs the extras `mujoco`, `box2d` and `dm-control`.

Each run is a `fit` process in the MLflow experiment `tasks`. A run that is there already is not made again, so the
command can be stopped and repeated. It then prints the table and draws the curves.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.common import SECONDS, SEEDS, fit_once, runs_named, spread
from lit_tennis.runs.plots import render, score_axes
from lit_tennis.runs.store import Store
from lit_tennis.studies.comparison import Group
from lit_tennis.studies.tables import draw_bands

FRAMES = {
    "Ant-v4": 100_000,
    "Humanoid-v4": 100_000,
    "HalfCheetah-v4": 100_000,
    "Hopper-v4": 100_000,
    "Walker2d-v4": 100_000,
    "quadruped-run": 50_000,
    "walker-run": 50_000,
    "cheetah-run": 50_000,
    "reacher-hard": 50_000,
    "cartpole-swingup_sparse": 50_000,
    "finger-turn_easy": 50_000,
    "pendulum-swingup": 50_000,
    "hopper-stand": 50_000,
    "LunarLanderContinuous-v3": 100_000,
}
LAST, DELIVERED = "eval/last_score", "eval/fresh_score"


def task_options(task: str) -> list[str]:
    if "-v" in task:
        return [f"--task={task}"]
    return [f"--task=shimmy:dm_control/{task}-v0", "--data.task.action_repeat=2"]


def measure(store: Store, preset: str, task: str, seed: int) -> None:
    options = [*task_options(task), f"--run.max_frames={FRAMES[task]}", f"--config={preset}"]
    run = fit_once(store, "tasks", f"{preset}-{task}", seed, *options, "--run.final_episodes=20")
    last, delivered, seconds = (run.data.metrics[key] for key in (LAST, DELIVERED, SECONDS))
    print(f"{run.info.run_name}: last {last:.0f}, delivered {delivered:.0f}, {seconds:.0f} s", flush=True)


def report(store: Store, presets: list[str], output: Path) -> None:
    figure = Figure(figsize=(10, 12.5), layout="constrained")
    print("| Preset | Task | Runs | Last policy | Delivered policy | CPU seconds |")
    for task, axes in zip(FRAMES, figure.subplots(5, 3).flat, strict=False):
        groups = [Group(preset, runs_named(store, f"{preset}-{task}"), {}) for preset in presets]
        draw_bands(score_axes(axes, task), store, groups, "eval/score")
        for group in (group for group in groups if group.runs):
            cells = [spread([run.data.metrics[key] for run in group.runs]) for key in (LAST, DELIVERED, SECONDS)]
            print(f"| `{group.name}` | {task} | {len(group.runs)} | {' | '.join(cells)} |")
    figure.axes[-1].remove()
    figure.legend(figure.axes[0].lines, presets, loc="outside lower center", ncols=len(presets), frameon=False)
    output.write_bytes(render(figure, "png"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--presets", nargs="+", choices=["d4pg_auto", "td3_auto"], default=["d4pg_auto"])
    parser.add_argument("--tasks", nargs="*", choices=FRAMES, default=list(FRAMES))
    parser.add_argument("--seeds", type=int, nargs="+", help="default: three, and five for LunarLander")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    parser.add_argument("--output", type=Path, default=Path("tasks.png"))
    args = parser.parse_args()

    store = Store(create=True)
    seeds = {task: args.seeds or (SEEDS if task.startswith("Lunar") else SEEDS[:3]) for task in args.tasks}
    runs = [(preset, task, seed) for preset in args.presets for task in args.tasks for seed in seeds[task]]
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(lambda run: measure(store, *run), runs))
    report(store, args.presets, args.output)
