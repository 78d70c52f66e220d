"""A round's updates in one call, with Adam and the targets, where nobody could tell that from a step at a time."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning.profilers import PassThroughProfiler
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch import Tensor

from lit_tennis.core.compiling.compiled import Compiled
from lit_tennis.core.compiling.native.library import run_all
from lit_tennis.core.errors import first_line
from lit_tennis.learning.batches import Batch, Batches
from lit_tennis.learning.descent import Descent
from lit_tennis.learning.guard import Guard
from lit_tennis.learning.optimisers import AdamOnTensors

Stage = Callable[..., Sequence[Tensor]]
"""From a batch's columns to its objective's values. It changes the learner's tensors in place."""

CRITICS, ACTOR, TARGETS = range(3)
ROW_LOSSES = 1  # among the critics' values
LONGEST_CALL = 512  # stages. Python hears of a signal only between two calls.
EAGER_ROUNDS = 2  # they create the libraries' workspaces, which a capture must not
MOST_GRAPHS = 8  # each holds its own memory


class WholeRound:
    """The same three stages as in the learner's own loop, as compiled code on a CPU or as a CUDA graph."""

    def __init__(self, learner: Any, descents: Sequence[Descent], guard: Guard) -> None:
        self.learner, self.descents, self.guard = learner, descents, guard
        trainer = learner.trainer
        is_plain = type(trainer.strategy) is SingleDeviceStrategy and isinstance(trainer.profiler, PassThroughProfiler)
        self.way: Native | Captured | None = None
        all_learn = all(descent.owners[0].weights.trainable for descent in descents)
        applies = is_plain and all_learn and guard.allows_replay and not guard.is_within_rounds
        if learner.cuda_graphs and guard.allows_replay and not (applies and learner.device.type == "cuda"):
            warnings.warn(
                "model.cuda_graphs is not used, since it needs one GPU, without DDP, and with our own optimisers.",
                stacklevel=1,
            )
        if not applies:
            return
        self.adams = [AdamOnTensors(descent.owners[0].optimiser.optimizer) for descent in descents]  # type: ignore[arg-type]
        for adam in self.adams:
            adam.weights.link_gradients()
        self.tau = torch.zeros((), device=learner.device)
        stages: list[Stage] = [
            *(partial(self._descend, *pair) for pair in zip(descents, self.adams, strict=True)),
            self._move,
        ]
        if learner.device.type == "cuda" and learner.cuda_graphs:
            self.way = Captured(stages)
        elif learner.device.type == "cpu" and learner.compiles:
            self.way = Native(stages, list(guard.example.tensors().values()), self._state())
            self.way = None if any(each.has_failed for each in self.way.compiled) else self.way

    def applies(self) -> bool:
        """To the round that begins now."""
        if not (self.way and self.guard.allows_replay and not self.guard.hears_steps()):
            return False
        self.tau.fill_(self.learner.tau)
        return all(adam.follow(self.learner.max_grad_norm) for adam in self.adams) and self.way.is_ready()

    def __call__(self, batches: Batches) -> Tensor:
        """Returns each critic's loss on each row."""
        return torch.cat([self._run(piece).clone() for piece in batches.pieces()], 1)  # a graph reuses its results

    def _run(self, batches: Batches) -> Tensor:
        assert self.way
        learner, numbers = self.learner, np.arange(batches.updates)
        is_due = np.ones((batches.updates, 3), bool)
        is_due[:, ACTOR:] = ((learner.updates + 1 + numbers) % learner.policy_delay == 0)[:, None]
        is_due[:, ACTOR] &= learner.updates + 1 + numbers > learner.agent.actor_waits
        for adam in self.adams:
            adam.weights.link_gradients()
        row_losses, latest = self.way(batches, *is_due.nonzero())

        for descent, values in zip(self.descents, latest, strict=False):
            descent.latest = tuple(values) or descent.latest
        learner.agent.updates += batches.updates
        progress = learner.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress  # for `global_step`
        for tracker in (progress.total, progress.current):
            tracker.completed += (steps := int(is_due[:, :TARGETS].sum()))
            tracker.ready += steps
        return row_losses

    def _descend(self, descent: Descent, adam: AdamOnTensors, *columns: Tensor) -> list[Tensor]:
        values = descent.replayable(Batch(**dict(zip(self.guard.example.tensors(), columns, strict=True))))
        adam.step()
        return list(values)

    def _move(self, *_: Tensor) -> list[Tensor]:
        self.learner.agent.move_targets(self.tau)
        return []

    def _state(self) -> list[Tensor]:
        own = (
            tensor
            for adam in self.adams
            for tensor in (adam.weights.values, adam.weights.gradient, *adam.state.values())
        )
        return [*own, *self.learner.agent.target_weights, *self.learner.agent.layer_state]


class Native:
    def __init__(self, stages: Sequence[Stage], example: list[Tensor], state: Sequence[Tensor]) -> None:
        self.compiled: list[Compiled] = []
        for stage in stages:
            if not any(each.has_failed for each in self.compiled):
                self.compiled.append(Compiled(stage, example, state, "an update", only_native=True))

    def is_ready(self) -> bool:
        return all(each.is_ready() and each.native for each in self.compiled)

    def __call__(self, batches: Batches, updates: np.ndarray, stages: np.ndarray) -> tuple[Tensor, list[Any]]:
        """Each of these stages, on the batch of its update. Returns the rows' losses, and each stage's last values."""
        columns = list(batches.whole.tensors().values())
        pointers, results = zip(*(each.bound(*columns) for each in self.compiled), strict=True)
        # A call's pointers are its stage's first ones, moved on by so many bytes for each earlier update.
        firsts, strides = np.zeros((2, len(pointers), max(map(len, pointers))), np.int64)
        for stage, own in enumerate(pointers):
            firsts[stage, : len(own)] = own
        strides[:, : len(columns)] = [column.nbytes // batches.updates for column in columns]
        # Every update's losses on its rows are kept. Its other results replace those of the last.
        losses, place = results[CRITICS][ROW_LOSSES], len(pointers[CRITICS]) - len(results[CRITICS]) + ROW_LOSSES
        all_losses = losses.new_empty(batches.updates, *losses.shape)
        firsts[CRITICS, place], strides[CRITICS, place] = all_losses.data_ptr(), losses.nbytes
        results[CRITICS][ROW_LOSSES] = all_losses[-1]

        table, libraries = firsts[stages] + strides[stages] * updates[:, None], [each.native for each in self.compiled]
        for start in range(0, len(stages), LONGEST_CALL):
            run_all(libraries, stages[start : start + LONGEST_CALL], table[start:])  # type: ignore[arg-type]
        return all_losses.transpose(0, 1).flatten(1), [
            own if stage in stages else () for stage, own in enumerate(results)
        ]


class Captured:
    """Replays a round's kernels as one CUDA graph, in place of thousands of small launches."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages, self.stream, self.warm_rounds = stages, torch.cuda.Stream(), 0
        self.has_failed = False
        self.graphs: dict[bytes, tuple[torch.cuda.CUDAGraph, Batches, Any]] = {}

    def is_ready(self) -> bool:
        return True

    def __call__(self, batches: Batches, updates: np.ndarray, stages: np.ndarray) -> tuple[Tensor, list[Any]]:
        """As for `Native`. There is a graph for each order of stages."""
        key = stages.tobytes()
        may_capture = self.warm_rounds >= EAGER_ROUNDS and len(self.graphs) < MOST_GRAPHS and not self.has_failed
        if key not in self.graphs and may_capture:
            self._capture(key, batches, updates, stages)
        if key not in self.graphs:
            self.warm_rounds += ACTOR in stages
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                results = self._run(batches, updates, stages)
            torch.cuda.current_stream().wait_stream(self.stream)
            return results
        graph, own, results = self.graphs[key]
        torch._foreach_copy_(list(own.whole.tensors().values()), list(batches.whole.tensors().values()))
        graph.replay()
        return results

    def _capture(self, key: bytes, batches: Batches, updates: np.ndarray, stages: np.ndarray) -> None:
        """It records the kernels, and runs none."""
        own = Batches(Batch(**{name: each.clone() for name, each in batches.whole.tensors().items()}), batches.updates)
        try:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=self.stream):
                results = self._run(own, updates, stages)
            self.graphs[key] = graph, own, results
        except RuntimeError as error:  # such as a layer that reads a value back
            self.has_failed = True
            warnings.warn(f"model.cuda_graphs is not used, since {first_line(error)}", stacklevel=1)

    def _run(self, batches: Batches, updates: np.ndarray, stages: np.ndarray) -> tuple[Tensor, list[Any]]:
        row_losses: list[Tensor] = []
        latest: list[Any] = [()] * len(self.stages)
        for update, stage in zip(updates.tolist(), stages.tolist(), strict=True):
            latest[stage] = self.stages[stage](*batches[update].tensors().values())
            row_losses += [latest[stage][ROW_LOSSES]] if stage == CRITICS else []
        return torch.cat(row_losses, 1), latest
