"""`compare` and `sweep`."""

import csv
import io
import os
import random
import re
import signal
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from lit_tennis import fit
from lit_tennis.cli.arguments import build_from
from lit_tennis.core.processes import python_command
from lit_tennis.core.yaml_files import read_settings
from lit_tennis.runs import store
from lit_tennis.runs.plots import Curve
from lit_tennis.runs.store import Store
from lit_tennis.runs.tracker import Tracker
from lit_tennis.studies import sweeper
from lit_tennis.studies.statistics import band, interquartile_mean
from lit_tennis.studies.sweeper import Plan, Sweeper
from tests.helpers import BRIEF, reuse_empty_store, start, wait_until


def test_the_interquartile_mean_and_its_interval():
    assert interquartile_mean(np.array([100, 1, 2, 3, 4, 5, 6, -50])) == 3.5
    values = np.random.default_rng(0).normal(size=20)
    ours = band([Curve(np.array([0, 1]), np.array([value, value])) for value in values])
    theirs = stats.bootstrap([values], interquartile_mean, method="percentile", rng=1).confidence_interval
    assert (ours.low[0], ours.high[0]) == pytest.approx(theirs, abs=0.05)

    # A quarter of all draws from two runs take the lower twice, and a quarter the higher.
    low, high = (Curve(np.array([0, 1]), np.array(values)) for values in ([0, 1], [2, 5]))
    assert [part[-1] for part in band([low, high])] == [1, 3, 1, 5]
    assert [part[-1] for part in band([high])] == [1, 5, 5, 5]


def test_compare_groups_seeds_and_counts_failures(cli):
    reuse_empty_store()
    for seed, (tau, episodes) in enumerate([(0.1, 300), (0.1, 500), (0.1, None), (0.2, None)]):
        tracker = Tracker(Store(), experiment="it's $x_1$", name=f"tau{tau}-{seed}", tags={}, resume=None)
        tracker.log_config({"seed_everything": seed, "model": {"tau": tau, "actor_lr": 1}})
        for step in (10, 20):
            tracker.log({"train/score_100": step, "eval/score": 99, "eval/fresh_score": seed}, step)
        if episodes:
            tracker.log({f"solved/{cost}": episodes for cost in ("episodes", "frames", "seconds")}, 20)
        tracker.finish("FINISHED")

    printed = cli("compare", "it's $x_1$", "--output=curves.png").out
    first, second = (" ".join(line.split()) for line in printed.splitlines()[1:3])
    assert first == "model.tau=0.1 2/3 " + "500 (300 to never) " * 3 + "1.00 (0.00 to 2.00)"
    assert second == "model.tau=0.2 0/1 never never never 3.00"
    assert Image.open("curves.png").width > 1000
    assert "no run, sweep or experiment other" in cli.error("compare", "other")


def test_compare_parts_tasks_and_keeps_names_as_text(cli):
    reuse_empty_store()
    names = ["=1+1", "007", "_été, $x_1$", "walker"]
    for tau, (name, task) in enumerate(zip(names, ["Pendulum-v1"] * 3 + ["BipedalWalker-v3"], strict=True)):
        tracker = Tracker(Store(), experiment="tasks", name=name, tags={}, resume=None)
        tracker.log_config(
            {"model": {"tau": tau}, "data": {"task": {"id": task, "solved_score": "own"}}, "run": {"name": name}}
        )
        tracker.log({"eval/fresh_score": -100 - tau}, 10)
        tracker.finish("FINISHED")

    pendulum, walker = cli("compare", "--output=table.csv").out.split("BipedalWalker-v3")
    assert pendulum.split()[:6] == ["Pendulum-v1", "runs", "score", "=1+1", "1", "-100.00"]
    assert "007: model.tau=1" in pendulum
    assert "never" not in pendulum and "never" in walker
    rows = list(csv.DictReader(Path("table.csv").read_text("utf-8-sig").splitlines()))
    assert [row["name"] for row in rows] == ["'=1+1", "'007", *names[2:]]
    assert [float(row["score_median"]) for row in rows] == [-100, -101, -102, -103]
    assert [row["frames_to_solve_median"] for row in rows] == ["", "", "", "inf"]

    cli("compare", "--output=curves.svg")
    texts = re.findall(r"<!-- (.*) -->", Path("curves.svg").read_text("utf-8"))
    assert set(names) <= set(texts)
    assert [text.partition(":")[0] for text in texts if "evaluation" in text] == ["Pendulum-v1", "BipedalWalker-v3"]


def test_compare_sets_like_beside_like(cli, monkeypatch):
    def run(name, status, **metrics):
        tracker = Tracker(Store(), experiment="e", name=name, tags={}, resume=None)
        tracker.log_config({"model": {"tau": 0.1}})
        tracker.log({key.replace("_", "/", 1): value for key, value in metrics.items()}, 10)
        tracker.finish(status)

    reuse_empty_store()
    run("done1", "FINISHED", eval_fresh_score=1, eval_score=50, solved_episodes=7, solved_frames=7, solved_seconds=7)
    run("done2", "FINISHED", eval_score=50)
    run("broken", "FAILED")
    run("going", "RUNNING", eval_score=3)
    with monkeypatch.context() as patch:
        patch.setattr(store, "_user", lambda: "a colleague")
        run("theirs", "KILLED", eval_score=5)
    lines = [" ".join(line.split()) for line in cli("compare", "--output=table.csv").out.splitlines()]
    assert lines[1].startswith("done* 1/2") and lines[1].endswith("1.00 of 1")
    assert lines[2:4] == [
        "broken (failed) 0/1 - - - -",
        "going, theirs (unfinished) 0/2 - - - 4.00 (3.00 to 5.00), during training",
    ]
    assert "going (unfinished)" in cli("compare", "latest", "--output=table.csv").out


def test_a_search_takes_each_settings_own_type():
    Path("space.yaml").write_text(
        "data.gamma: {low: 0.0, high: 1.0}\nmodel.max_grad_norm: {low: 1, high: 3}\ndata.n_step: {low: 1.0, high: 3.0}"
    )
    reuse_empty_store()
    plan = Plan(build_from([]).config, [1], read_settings(Path("space.yaml")), 1, "eval/fresh_score")
    choice = Sweeper.create(Store(), None, plan).search.suggest([], {})
    assert choice["data.gamma"] % 1 and choice["model.max_grad_norm"] % 1
    assert type(choice["data.n_step"]) is int


@pytest.mark.slow
def test_parallel_seeds_share_a_new_store(cli):
    assert "0/2" in cli("sweep", "--config=d4pg", *BRIEF, "--seeds", 7, 8, "--jobs=2", "--name=pair").out
    *children, parent = Store().runs()
    assert {run.data.params["seed_everything"] for run in children} == {"7", "8"}
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    assert {run.info.status for run in [*children, parent]} == {"FINISHED"}


def test_sweeps_of_one_config_get_different_names(cli):
    reuse_empty_store()
    plan, names = Plan({"run": {"experiment": "tennis"}}, [1], {}, 1, "eval/fresh_score"), set()
    for _ in range(2):
        random.seed(0)  # as reading a config does
        names.add(Sweeper.create(Store(), None, plan).name)
    assert len(names) == 2


def test_a_search_goes_on_after_a_stop_and_writes_its_best_config(cli, monkeypatch):
    def in_this_process(command, stdout, **_):
        with redirect_stdout(io.StringIO()) as printed:
            status = fit.main(command[len(python_command("lit_tennis.fit")) :])
        stdout.write(printed.getvalue().encode())
        return Mock(returncode=status)

    reuse_empty_store()
    Path("space.yaml").write_text("model.actor_lr: {low: 1e-4, high: 1e-2, log: true}\ndata.n_step: [1, 3]")
    options = ["--search=space.yaml", "--trials=2", "--seeds=1", "--jobs=1", "--run.max_frames=1024"]
    sweep = start("sweep", "--config=td3_pendulum", *BRIEF, *options, "--run.eval_every=null")
    wait_until(lambda: list(Path().rglob("policy.pt")))
    os.killpg(sweep.pid, signal.SIGINT)
    sweep.join(20)
    assert [run.info.status for run in Store().runs()] == ["KILLED"] * 2

    monkeypatch.setattr(sweeper, "subprocess", Mock(Popen=in_this_process))  # an interpreter takes seconds to start
    cli("sweep", "--resume=latest")
    *children, _ = Store().runs()
    assert [run.info.status for run in children] == ["FINISHED"] * 2
    best = max(children, key=lambda run: run.data.metrics["eval/fresh_score"])
    assert str(read_settings(Path("best.yaml"))["model"]["actor_lr"]) == best.data.params["model.actor_lr"]
    cli.fit(config="best.yaml")
