"""Runs grouped by their settings, as a table and as curves."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import shorten

from mlflow.entities import Run
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from lit_tennis.core.errors import require
from lit_tennis.runs.plots import as_curve
from lit_tennis.runs.store import VERSION_TAG, Store, settings_of
from lit_tennis.studies import plots
from lit_tennis.studies.statistics import Band, band

INCIDENTAL = (
    "seed_everything",
    "run.name",
    "run.experiment",
    "run.tags",
    "run.log_every",
    "run.checkpoint_every",
    "trainer.enable_progress_bar",
)
PANELS = {"train/score_100": "Training: mean of the last 100 episodes", "eval/score": "Evaluation, without noise"}
LEGEND_LENGTH = 140


@dataclass
class Group:
    letter: str
    runs: list[Run]
    differences: dict[str, str]
    """The settings in which the groups differ."""

    @property
    def settings(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.differences.items())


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
            found = training[:1]
        elif not found and (named := store.client.get_experiment_by_name(name)):
            found = [run for run in training if run.info.experiment_id == named.experiment_id]
        require(found, f"there is no run, sweep or experiment {name} in {store.shown_uri}")
        chosen |= {run.info.run_id: run for run in found}
    return sorted(chosen.values(), key=lambda run: run.info.start_time)


def group(runs: Sequence[Run]) -> list[Group]:
    alike = defaultdict(list)
    for run in runs:
        alike[frozenset(item for item in settings_of(run).items() if not item[0].startswith(INCIDENTAL))].append(run)
    shared = frozenset.intersection(*alike)
    return [
        Group(chr(ord("A") + n) if n < 26 else str(n + 1), members, _brief(settings - shared))
        for n, (settings, members) in enumerate(alike.items())
    ]


def table(groups: Sequence[Group]) -> str:
    rows = [["", "solved", "episodes to solve", "frames to solve", "seconds to solve", "score"]]
    for each in groups:
        metrics = [run.data.metrics for run in each.runs]
        costs = [[run.get(f"solved/{cost}", math.inf) for run in metrics] for cost in ("episodes", "frames", "seconds")]
        scores = [score for run in metrics if (score := run.get("eval/fresh_score", run.get("eval/score"))) is not None]
        solved = f"{sum(map(math.isfinite, costs[0]))}/{len(metrics)}"
        missing = f" of {len(scores)}" * (0 < len(scores) < len(metrics))
        rows.append([each.letter, solved, *(_spread(cost, ",.0f") for cost in costs), _spread(scores, ".2f") + missing])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += ["", "Each figure is the median and range. A run that did not solve counts as never."]
    return "\n".join(lines + [f"{each.letter}: {each.settings}" for each in groups if each.differences])


def picture(store: Store, groups: Sequence[Group], format: str) -> bytes:
    labels = [shorten(f"{each.letter}, n = {len(each.runs)}: {each.settings}", LEGEND_LENGTH) for each in groups]
    panels: dict[str, dict[str, Band]] = {title: {} for title in PANELS.values()}
    for key, title in PANELS.items():
        for label, each in zip(labels, groups, strict=True):
            with store.reporting_errors():
                histories = [store.client.get_metric_history(run.info.run_id, key) for run in each.runs]
            if curves := [as_curve(history) for history in histories if history]:
                panels[title][label] = band(curves)
    return plots.comparison(panels, labels, format)


def _brief(settings: frozenset[tuple[str, str]]) -> dict[str, str]:
    """Where a whole part differs, such as the algorithm, name it first and by its class alone."""
    ordered = sorted(settings, key=lambda item: (not item[1].startswith("lit_tennis."), item[0]))
    return {key: value.rpartition(".")[2] if value.startswith("lit_tennis.") else value for key, value in ordered}


def _spread(values: Sequence[float], style: str) -> str:
    if not values:
        return "-"
    middle, low, high = (
        "never" if v == math.inf else f"{v:{style}}" for v in (statistics.median(values), min(values), max(values))
    )
    return middle if low == high else f"{middle} ({low} to {high})"
