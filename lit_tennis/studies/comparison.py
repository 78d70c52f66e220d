"""Runs, grouped by their task and then by their settings."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mlflow.entities import Run
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from lit_tennis.core.errors import require
from lit_tennis.runs.history import latest
from lit_tennis.runs.store import THRESHOLD_TAG, VERSION_TAG, Store, settings_of

UNFINISHED = {"RUNNING": "unfinished", "KILLED": "unfinished", "FAILED": "failed"}
LONGEST_NAME = 80  # that is made of settings
INCIDENTAL = (
    "format_version",
    "seed_everything",
    "run.name",
    "run.experiment",
    "run.tags",
    "run.log_every",
    "run.checkpoint_every",
    "trainer.enable_progress_bar",
)


@dataclass
class Group:
    """These runs differ only in their seed. Unfinished and failed runs form groups of their own."""

    name: str
    runs: list[Run]
    differences: dict[str, str]
    """These are the settings in which it differs from other groups on its task."""

    @property
    def settings(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.differences.items())

    @property
    def is_finished(self) -> bool:
        return self.runs[0].info.status not in UNFINISHED

    @property
    def has_fresh_scores(self) -> bool:
        """Return whether its fresh scores count. An unfinished run's would be from before it was resumed."""
        return self.is_finished and any("eval/fresh_score" in run.data.metrics for run in self.runs)

    @property
    def has_threshold(self) -> bool:
        return any(run.data.tags[THRESHOLD_TAG] != "None" or "solved/frames" in run.data.metrics for run in self.runs)


Groups = dict[str, list[Group]]
"""These are the groups by the name of their task."""


def select(store: Store, names: Sequence[str], experiment: str | None) -> list[Run]:
    """A name may be that of any number of runs, of a sweep, or of an experiment. With none, all runs are taken."""
    everything = store.runs(experiment)
    training = [run for run in everything if VERSION_TAG in run.data.tags]
    require(training, f"there are no runs in {experiment or store.shown_uri}")
    chosen = {run.info.run_id: run for run in training if not names}
    for name in names:
        ids = {run.info.run_id for run in everything if name in (run.info.run_id, run.info.run_name)}
        found = [run for run in training if ids & {run.info.run_id, run.data.tags.get(MLFLOW_PARENT_RUN_ID)}]
        if name == "latest":
            found = [store.find(name, experiment=experiment)]
        elif not found and (named := store.client.get_experiment_by_name(name)):
            found = [run for run in training if run.info.experiment_id == named.experiment_id]
        require(found, f"there is no run, sweep or experiment {name} in {store.shown_uri}")
        chosen |= {run.info.run_id: run for run in found}
    for run in chosen.values():
        metrics = dict(latest(store, run))
        run.data.metrics.clear()
        run.data.metrics.update(metrics)
    return sorted(chosen.values(), key=lambda run: run.info.start_time)


def group(runs: Sequence[Run]) -> Groups:
    by_task = defaultdict(list)
    for run in runs:
        settings = settings_of(run)
        kind = settings.get("data.task", "Tennis").rpartition(".")[2]
        by_task[settings.get("data.task.id") or settings.get("data.task.path") or kind].append(run)
    return {task.removeprefix("__main__:"): _by_settings(members) for task, members in by_task.items()}


def _by_settings(runs: Sequence[Run]) -> list[Group]:
    alike: dict[Any, dict[str, Run]] = defaultdict(dict)
    for run in runs:
        settings = {key: value for key, value in settings_of(run).items() if not key.startswith(INCIDENTAL)}
        if "<" in settings.get("data.task.id", ""):  # an instance or a lambda, whose arguments were not recorded
            settings["run.name"] = run.info.run_name.rstrip("0123456789")
        seed = settings_of(run).get("seed_everything", "False")  # a repeat of one is no further evidence
        alike[frozenset(settings.items()), UNFINISHED.get(run.info.status)][
            run.info.run_id if seed == "False" else seed
        ] = run
    shared = frozenset.intersection(*(own for own, _ in alike))
    groups = [
        Group(_name([*members.values()]) + f" ({state})" * bool(state), [*members.values()], _brief(own - shared))
        for (own, state), members in alike.items()
    ]
    for each in groups:
        settings, state = settings_of(each.runs[0]), UNFINISHED.get(each.runs[0].info.status)
        has_own_name = settings.get("run.name", "None") != "None" and MLFLOW_PARENT_RUN_ID not in each.runs[0].data.tags
        if 0 < len(each.settings) <= LONGEST_NAME and not has_own_name:
            each.name = each.settings + f" ({state})" * bool(state)
    uses = Counter(each.name for each in groups)
    for each in groups:
        if uses[each.name] > 1:
            each.name = f"{each.runs[0].info.run_name} ({each.runs[0].info.run_id[:6]})"
    return groups


def _name(runs: Sequence[Run]) -> str:
    """Return what the names share, as with td3-seed1 and td3-seed2, or else the first of them."""
    names = list(dict.fromkeys(run.info.run_name for run in runs))
    if len(names) == 1:
        return names[0]
    stem, *others = {name.rstrip("0123456789") for name in names}
    if stem and not others:
        return f"{stem}*"
    return ", ".join(names) if len(names) == 2 else f"{names[0]} and {len(names) - 1} more"


def _brief(settings: frozenset[tuple[str, str]]) -> dict[str, str]:
    """Where a whole part differs, such as the algorithm, name it first and by its class alone."""
    ordered = sorted(settings, key=lambda item: (not item[1].startswith("lit_tennis."), item[0]))
    return {key: value.rpartition(".")[2] if value.startswith("lit_tennis.") else value for key, value in ordered}
