"""A run's metrics, without those of work that a kill lost. MLflow can add points, but cannot take any back."""

from mlflow.entities import Metric, Run

from lit_tennis.core.metrics import OFFLINE
from lit_tennis.runs.store import Store

REWOUND_TAG = "lit_tennis.rewound_at."  # with a time, before which all points past the step in its value are void
CLOCKS = ("speed/", "solved/seconds")  # they differ even between runs that are the same


def history(store: Store, run: Run, key: str) -> list[Metric]:
    """Return a metric's points in order of their steps. Of several points at one step, the newest stands."""
    with store.reporting_errors():
        points = store.client.get_metric_history(run.info.run_id, key)
    for time, step in () if key.startswith(OFFLINE) else _rewinds(run):
        points = [point for point in points if point.timestamp >= time or point.step <= step]
    return list({point.step: point for point in sorted(points, key=lambda p: (p.step, p.timestamp))}.values())


def latest(store: Store, run: Run) -> dict[str, float]:
    if not _rewinds(run):
        return run.data.metrics
    return {key: points[-1].value for key in run.data.metrics if (points := history(store, run, key))}


class Retrace:
    """A resumed run plays again what was logged after its checkpoint. While it repeats that, it need log nothing."""

    def __init__(self, store: Store, run: Run, frames: int) -> None:
        """`frames` is where it goes on from."""
        self.frames = frames
        self._logged = {
            (key, point.step): point.value for key in run.data.metrics for point in history(store, run, key)
        }
        self._until = max((step for key, step in self._logged if not key.startswith(OFFLINE)), default=-1)
        self._repeated: list[Metric] = []

    def news(self, point: Metric) -> tuple[list[Metric], dict[str, str]]:
        """Return the points to send for this one, and any tag."""
        known = self._logged.get((point.key, point.step))
        if known == point.value or (known is not None and point.key.startswith(CLOCKS)):
            self._repeated += [point] * (point.step > self.frames)
            return [], {}
        has_ended_sooner = point.key == "eval/fresh_score" and point.step < self._until
        if point.key.startswith(OFFLINE) or not (self.frames < point.step <= self._until or has_ended_sooner):
            return [point], {}
        points = [Metric(each.key, each.value, point.timestamp, each.step) for each in [*self._repeated, point]]
        self._logged, self._repeated, self._until = {}, [], -1
        return points, {f"{REWOUND_TAG}{point.timestamp}": str(self.frames)}


def _rewinds(run: Run) -> list[tuple[int, int]]:
    tags = run.data.tags
    return [(int(key.removeprefix(REWOUND_TAG)), int(tags[key])) for key in tags if key.startswith(REWOUND_TAG)]
