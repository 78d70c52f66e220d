"""What a run says in the terminal."""

import logging
import shlex
import sys
import warnings
from typing import Any

from tqdm import tqdm

from lit_tennis.core.compiling.compiled import Compiling
from lit_tennis.core.metrics import ELO, SCORE, SUCCESS_RATE
from lit_tennis.experience import Experience
from lit_tennis.experience.playing.scoreboard import Scoreboard
from lit_tennis.runs.delivery import brief
from lit_tennis.runs.files import POLICY
from lit_tennis.runs.tracker import Tracker

LOGGERS = ("pytorch_lightning", "lightning_fabric", "torchrl", "pytorch_lightning.profilers")


def quieten() -> None:
    """Leave out the libraries' chatter, and show each warning as one line."""
    for name in LOGGERS:
        logging.getLogger(name).setLevel(logging.INFO if name.endswith("profilers") else logging.WARNING)
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's use of a deprecated name in torch
    warnings.filterwarnings("ignore", ".*functional.all_gather is deprecated")  # and another

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        print(f"\n{'warning: ' * (not isinstance(message, Compiling))}{message}", file=sys.stderr)

    warnings.showwarning = show


class Progress:
    def __init__(self, board: Scoreboard, experience: Experience, shown: bool) -> None:
        """With offline updates, it counts those and then the frames."""
        offline = board.offline_updates + experience.offline_updates_left
        self.board, self.unit = board, "steps" if offline else "frames"
        self.evaluation: dict[str, float] = {}
        self._start: tuple[int, float] | None = None
        self.bar = tqdm(
            desc=self._describe(),
            initial=board.clock,
            total=max(offline + experience.max_frames, board.clock),
            disable=not shown,
            mininterval=0.25 if sys.stderr.isatty() else 10,  # a log file keeps every line
            bar_format="{n:,}/{total:,} {unit} |{bar}| {desc}",
            unit=self.unit,
            dynamic_ncols=True,
        )

    def start_clock(self) -> None:
        """Start timing once learning is under way. The warm-up and the compiler say nothing of the time left."""
        self._start = self._start or (self.board.clock, self.board.seconds)

    def update(self) -> None:
        self.bar.desc = self._describe()
        if self._start and self.board.clock > self._start[0]:
            rate = (self.board.clock - self._start[0]) / (self.board.seconds - self._start[1])
            left = max(self.bar.total - self.board.clock, 0) / rate
            self.bar.desc += f", {rate:,.0f} {self.unit}/s, {tqdm.format_interval(left)} left"
        self.bar.update(min(self.board.clock, self.bar.total) - self.bar.n)

    def close(self) -> None:
        self.bar.close()

    def _describe(self) -> str:
        """It shows the latest evaluation, and the mean score of the last 100 training episodes."""
        latest, mean = self.evaluation, self.board.mean
        parts = [f"Elo {latest[ELO]:,.0f}" if ELO in latest else f"eval {brief(latest[SCORE]) if latest else '-'}"]
        parts += [f"success rate {latest[SUCCESS_RATE]:.0%}"] if SUCCESS_RATE in latest else []
        return ", ".join([*parts, f"mean {'-' if mean is None else brief(mean)}", f"{self.board.episodes:,} episodes"])


def summary(board: Scoreboard, solved_score: float | None, verdict: list[str], tracker: Tracker) -> str:
    if solved := board.solved:
        outcome = (
            f"Solved after {solved['episodes']:,} episodes, {solved['frames']:,} frames and {solved['seconds']:.0f} s."
        )
    elif not board.frames:
        outcome = f"Trained for {board.offline_updates:,} offline updates."
    else:
        outcome = "Trained for" if solved_score is None else "Not solved after"
        outcome += f" {board.episodes:,} episodes and {board.frames:,} frames."
    store = tracker.store
    page = (
        "open your tracking server"
        if store.is_server
        else f"mlflow ui --backend-store-uri {shlex.quote(store.shown_uri)}"
    )
    return "\n".join(
        [
            outcome,
            *verdict,
            f"Policy: {tracker.folder / POLICY}",
            f"Run {tracker.run.info.run_name} ({tracker.id}): {page}",
        ]
    )
