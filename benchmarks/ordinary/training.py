"""One run on a task of the suite, or on a borrowed one."""

import time
from typing import Any

import lit_tennis
from benchmarks.common import SECONDS, runs_named
from benchmarks.ordinary import borrowed, discrete, held_out, marks, tuning  # noqa: F401
from benchmarks.ordinary.base import TASKS
from lit_tennis.runs.store import Store

FRAMES, BORROWED_FRAMES = 25_000, 50_000
BORROWED = dict.fromkeys(["motor", "inventory", "whole_inventory"], "eval/fresh_score")
BORROWED["parking"] = "eval/fresh_success_rate"
SCORE = "benchmark/score"


def measure(setting: str, name: str, seed: int, changes: dict[str, dict[str, Any]] | None = None) -> None:
    """Train and score, unless the store has that run. A setting is a preset, or the name of changes to the defaults."""
    store, group = Store(create=True), f"{setting}-{name}"
    run = {"name": f"{group}-{seed}", "experiment": "ordinary"}
    if any(each.info.run_name == run["name"] for each in runs_named(store, group)):
        return
    given: dict[str, Any] = {"seed": seed, "run": run, "trainer": {"enable_progress_bar": False}, "data": {}}
    given, start = given | (changes or {"config": setting}), time.process_time()
    if task := TASKS.get(name):
        shown = {"demonstrations": task.demonstrations()} if hasattr(task, "demonstrations") else {}
        policy = lit_tennis.train(task, max_frames=FRAMES, **given | {"data": task.data | shown | given["data"]})
    else:
        lit_tennis.train(getattr(borrowed, name), max_frames=BORROWED_FRAMES, **given)
    seconds, found = time.process_time() - start, store.find(run["name"])
    score = marks.policy_score(task, policy) if task else found.data.metrics[BORROWED[name]]
    for key, value in {SCORE: score, SECONDS: seconds}.items():
        store.client.log_metric(found.info.run_id, key, value)
