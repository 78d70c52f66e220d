"""A sweep: `fit` processes side by side, as the children of one MLflow run. That run holds all its state."""

import itertools
import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Container, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import optuna
from mlflow.entities import Run
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from lit_tennis.core.describe import dotted
from lit_tennis.core.errors import UserError, require
from lit_tennis.core.files import write_atomically
from lit_tennis.core.migrations import upgraded_record
from lit_tennis.core.processes import ask_to_stop, own_group, python_command
from lit_tennis.core.secrets import without_secrets
from lit_tennis.core.yaml_files import dump_yaml, read_settings
from lit_tennis.envs import Gymnasium, Task
from lit_tennis.runs.building import build, completed
from lit_tennis.runs.config.merging import Config
from lit_tennis.runs.config.sources import Past, assemble
from lit_tennis.runs.config.trust import Trust
from lit_tennis.runs.history import latest
from lit_tennis.runs.store import VERSION_TAG, Store

Choice = dict[str, Any]
"""This is a value for each searched setting, under its dotted name."""
PLAN, SWEEP_TAG, JOB_TAG, TRIAL_TAG = "sweep.yaml", "lit_tennis.sweep", "sweep.job", "sweep.trial."

Job = tuple[int, int]  # a trial and a seed


class Search:
    """`space` gives each setting a list of options, or `low`, `high` and perhaps `log` or `step`."""

    def __init__(self, space: dict[str, Any], whole: Container[str]) -> None:
        """`whole` names the settings that take whole numbers."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.space = space
        self.distributions = {key: _distribution(key, values, key in whole) for key, values in space.items()}

    def suggest(self, earlier: Sequence[Choice], costs: dict[int, float]) -> Choice | None:
        """Return a choice that is not among the earlier ones, if there is one. Of their costs, lower is better."""
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=len(earlier)))
        for trial, cost in costs.items():
            params = {key: self.space[key].index(v) if self._is_listed(key) else v for key, v in earlier[trial].items()}
            study.add_trial(optuna.create_trial(params=params, distributions=self.distributions, value=cost))
        at_random = optuna.samplers.RandomSampler(seed=len(earlier))
        for _ in range(20 * (len(earlier) + 1)):  # enough to find the last choice that is left
            params = study.ask(self.distributions).params
            choice = {key: self.space[key][value] if self._is_listed(key) else value for key, value in params.items()}
            if choice not in earlier:
                return choice
            study.sampler = at_random  # TPE would offer its favourite again
        return None

    def _is_listed(self, key: str) -> bool:
        """Optuna sees such options by their index, so that they can be lists or classes."""
        return isinstance(self.space[key], list)


def _distribution(key: str, values: Any, is_whole: bool) -> BaseDistribution:
    try:
        if isinstance(values, list):
            return CategoricalDistribution(range(len(values)))
        return (IntDistribution if is_whole else FloatDistribution)(**values)
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(f"--search: {key} needs a list of options, or {{low: ..., high: ...}} ({error})") from error


@dataclass
class Plan:
    config: dict[str, Any]
    seeds: list[int]
    space: dict[str, Any]
    trials: int
    metric: str
    is_grid: bool = False

    @property
    def grid(self) -> list[Choice]:
        return [dict(zip(self.space, values, strict=True)) for values in itertools.product(*self.space.values())]


class Sweeper:
    def __init__(self, store: Store, run: Run, plan: Plan, own: dict[str, Any]) -> None:
        """`own` is the plan as the user made it, if that is known."""
        self.store, self.run, self.plan = store, run, plan
        self.id, self.name, self.folder = run.info.run_id, run.info.run_name, store.folder(run)
        tags = run.data.tags
        self.choices: list[Choice] = []
        while (tag := f"{TRIAL_TAG}{len(self.choices)}") in tags:
            self.choices.append(json.loads(tags[tag]))
        options = [
            {key: each} for key, values in own.get("space", {}).items() if type(values) is list for each in values
        ]
        configs = [assemble([own["config"]], [each])[0] for each in [{}, *options]] if own else []
        self._trust = Trust(f"the sweep {self.name}", configs)
        self.search = _search(plan, self._trust)
        self.failed: set[Job] = set()

    @classmethod
    def create(cls, store: Store, name: str | None, plan: Plan) -> "Sweeper":
        require(without_secrets(plan.space) == plan.space, "--search: a secret cannot be searched, as it is not stored")
        _search(plan, None)  # so that a wrong one leaves no run behind
        tasks: list[Task] = []
        for choice in plan.grid if plan.is_grid else ():
            task = build(*_assembled(plan, choice, None)).datamodule.task
            if isinstance(task, Gymnasium) and task not in tasks:  # only the task itself knows its options
                task.make_one().close()
                tasks.append(task)
        run = store.create_run(plan.config["run"]["experiment"], name, {SWEEP_TAG: "true"})
        return cls(store, run, plan, asdict(plan))

    @classmethod
    def reopen(cls, store: Store, name: str) -> "Sweeper":
        run = store.find(name, SWEEP_TAG)
        plan = Plan(**read_settings(store.require_file(run, PLAN)))
        own = store.own_settings(run, PLAN)
        own = own and own | {"config": upgraded_record(own["config"])}
        return cls(store, run, replace(plan, config=upgraded_record(plan.config)), own)

    def run_all(self, at_once: int) -> None:
        """Play every job that has not finished. On a stop, the running ones save first."""
        running: dict[Job, subprocess.Popen[bytes]] = {}
        status = "KILLED"
        with self.store.claim(self.run):
            self.write(PLAN, asdict(self.plan))
            self.store.keep_own_copy(self.run, PLAN)
            self.store.client.update_run(self.id, status="RUNNING")
            try:
                jobs = self._jobs()
                while True:
                    while len(running) < at_once and (job := next(jobs, None)):
                        running[job] = self._start(job)
                    if not running:
                        break
                    time.sleep(0.2)
                    for job in [job for job, process in running.items() if process.poll() is not None]:
                        self._report(job, running.pop(job).returncode)
                status = "FINISHED"
            except UserError:
                status = "FAILED"
                raise
            finally:
                for process in running.values():
                    ask_to_stop(process)
                for process in running.values():
                    process.wait()
                with self.store.reporting_errors():
                    self.store.client.set_terminated(self.id, status)

    def children(self) -> dict[Job, Run]:
        ours = (run for run in reversed(self.store.runs()) if run.data.tags.get(MLFLOW_PARENT_RUN_ID) == self.id)
        return {tuple(json.loads(run.data.tags[JOB_TAG])): run for run in ours if JOB_TAG in run.data.tags}

    def costs(self) -> dict[int, float]:
        """Return each complete trial's median over its seeds, where a run that lacks the metric is the worst."""
        sign = 1 if self.plan.metric.startswith(("solved/", "loss/")) else -1
        ended = {job: latest(self.store, run) for job, run in self.children().items() if run.info.status == "FINISHED"}
        ended |= {job: {} for job in self.failed}
        costs = {}
        for trial in range(len(self.choices)):
            if all((trial, seed) in ended for seed in self.plan.seeds):
                values = [ended[trial, seed].get(self.plan.metric) for seed in self.plan.seeds]
                costs[trial] = statistics.median(math.inf if value is None else sign * value for value in values)
        return costs

    def config(self, choice: Choice) -> dict[str, Any]:
        return build(*_assembled(self.plan, choice, self._trust)).config

    def write(self, name: str, settings: dict[str, Any]) -> None:
        write_atomically(self.folder / name, dump_yaml(settings).encode())
        self.store.publish(self.run, name)

    def _jobs(self) -> Iterator[Job]:
        """A trial is chosen only when there is room for it, so that it learns from as many others as it can."""
        finished = {job for job, run in self.children().items() if run.info.status == "FINISHED"}
        for trial in range(self.plan.trials):
            if trial == len(self.choices):
                choice = self.plan.grid[trial] if self.plan.is_grid else self.search.suggest(self.choices, self.costs())
                if choice is None:
                    print(f"The search has only {trial} different trials.", flush=True)
                    return
                self.config(choice)  # refuse it before it is recorded
                with self.store.reporting_errors():
                    self.store.client.set_tag(self.id, f"{TRIAL_TAG}{trial}", json.dumps(choice))
                self.choices.append(choice)
            yield from ((trial, seed) for seed in self.plan.seeds if (trial, seed) not in finished)

    def _start(self, job: Job) -> subprocess.Popen[bytes]:
        (trial, seed), name, begun = job, self._name(job), self.children().get(job)
        if begun and VERSION_TAG in begun.data.tags:
            source = f"--resume={begun.info.run_id}"
        else:
            config: dict[str, Any] = self.config(self.choices[trial]) | {"seed_everything": seed}
            tags = config["run"].get("tags") or {}
            config["run"] |= {"name": name, "tags": tags | {MLFLOW_PARENT_RUN_ID: self.id, JOB_TAG: json.dumps(job)}}
            write_atomically(path := self.folder / "jobs" / f"{trial}-{seed}.yaml", dump_yaml(config).encode())
            source = f"--config={path}"
        command = [*python_command("lit_tennis.fit"), source, "--trainer.enable_progress_bar=false"]
        (self.folder / "jobs").mkdir(exist_ok=True)
        with (self.folder / "jobs" / f"{trial}-{seed}.log").open("wb") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, env=self.store.environment(), **own_group())

    def _report(self, job: Job, exit_status: int) -> None:
        log = (self.folder / "jobs" / f"{job[0]}-{job[1]}.log").read_text(errors="replace").strip().splitlines()
        if exit_status:
            self.failed.add(job)
            cause = log[-1] if log else f"exit status {exit_status}"
            print(f"{self._name(job)} failed: {cause}", file=sys.stderr)
            require(job in self.children(), "a run could not start, so the sweep has stopped")
        else:
            start = max(
                (n for n, line in enumerate(log) if line.startswith(("Solved", "Not solved", "Trained"))), default=-2
            )
            print(f"{self._name(job)}: {' '.join(log[start:-2])}", flush=True)

    def _name(self, job: Job) -> str:
        return f"{self.name}{f'-trial{job[0]}' if self.plan.space else ''}-seed{job[1]}"


def _assembled(plan: Plan, choice: Choice, trust: Trust | None) -> tuple[Config, Past]:
    """Return the arguments for `build`. A plan that was stored may come from anyone, so it needs `trust`."""
    config, past = assemble([plan.config], [choice])
    if trust:
        trust.check(config)
        trust("init", config.get("init"))
    return config, replace(past, vet=trust or past.vet)


def _search(plan: Plan, trust: Trust | None) -> Search:
    """A range is of whole numbers if its setting is, however its ends are written."""
    ranges = {key: values for key, values in plan.space.items() if isinstance(values, dict) and "low" in values}
    firsts = {key: values[0] for key, values in plan.space.items() if isinstance(values, list) and values}
    ends = {
        key: next((each[end] for end in ("low", "high", "step") if isinstance(each.get(end), float)), each["low"])
        for key, each in ranges.items()
    }
    typed = dict(dotted(completed(*_assembled(plan, firsts | ends, trust))))
    return Search(plan.space, whole={key for key in ranges if type(typed.get(key.replace(".init_args", ""))) is int})
