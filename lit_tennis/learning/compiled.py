"""Compiled stand-ins for the learner's steps. Each is traced from the learner's own method, and so computes the same.

A whole round runs in one call, with Adam and the targets, where nobody could tell that from a step at a time. Otherwise
only each step's gradient is compiled, and Lightning's optimisers take it from there.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pytorch_lightning.profilers import PassThroughProfiler
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch import Tensor

from lit_tennis.core.compiling.compiled import Compiled
from lit_tennis.core.compiling.native.library import run_all
from lit_tennis.core.compiling.trace import Function
from lit_tennis.core.errors import first_line
from lit_tennis.core.process_state import replaced
from lit_tennis.learning.batches import Batch, Batches
from lit_tennis.learning.guard import Guard
from lit_tennis.learning.optimisers import FlatAdam
from lit_tennis.learning.weights import FlatWeights

if TYPE_CHECKING:
    from lit_tennis.learning.learner import Learner

Step = Callable[[Batch], Sequence[Tensor]]
STEPS = ("update_critics", "update_actor", "update_targets")
CRITICS, ACTOR, TARGETS = range(3)
LONGEST_CALL = 512  # steps. Python hears of a signal only between two calls.
EAGER_ROUNDS = 2  # they create the libraries' workspaces, which a capture must not
MOST_GRAPHS = 8  # each holds its own memory


class CompiledUpdate:
    def __init__(self, learner: "Learner", example: Batch) -> None:
        """The example has the shapes of every batch to come."""
        self.learner, self.guard, self.example = learner, Guard(learner, example), example.tensors()
        trainer, networks, device = learner.trainer, learner.networks, learner.device.type
        self.trained = dict(zip(STEPS, (networks.critic_weights, networks.actor_weights), strict=False))
        self.gradients: dict[str, Compiled] | None = None
        self.round: NativeRound | CudaGraphRound | None = None
        is_profiled = not isinstance(trainer.profiler, PassThroughProfiler)  # type: ignore[attr-defined]
        is_plain = type(trainer.strategy) is SingleDeviceStrategy and not is_profiled
        all_learn = all(weights.trainable for weights in self.trained.values())
        may_be_whole = is_plain and all_learn and self.guard.is_traceable and not self.guard.runs_user_code
        if learner.cuda_graphs and self.guard.is_traceable and not (may_be_whole and device == "cuda"):
            warnings.warn(
                "model.cuda_graphs is not used, since it needs one GPU and our own optimisers, "
                "and no DDP, profiler, objective, optimiser hook or frozen network.",
                stacklevel=1,
            )
        self.adams = [each for each in trainer.optimizers if isinstance(each, FlatAdam)]
        self.state = self._optimisers_state()
        if may_be_whole and device == "cuda" and learner.cuda_graphs:
            self.round = CudaGraphRound([partial(self._traced, name, self._run_gradient) for name in STEPS])
        elif may_be_whole and device == "cpu" and learner.compiles:
            state = [*self.state, *networks.target_weights, *networks.layer_state]
            state += [each for weights in networks.weights for each in (weights.values, weights.gradient)]
            steps = [partial(self._traced, name, lambda step, batch: step(batch)) for name in STEPS]
            native = NativeRound(steps, list(self.example.values()), state)
            self.round = None if any(each.has_failed for each in native.compiled) else native
        if device == "cuda" or not self.round:
            self._compile_gradients()
        self.guard.reset()

    def run_step(self, step: Step, batch: Batch) -> Sequence[Tensor]:
        """Make one step, with a compiled gradient if it has one and that still computes the same."""
        if self.guard.runs_user_code:
            self.guard.check(batch)
        if self.gradients is None:
            self._compile_gradients()
        return self._run_gradient(step, batch) if self.guard.is_traceable else step(batch)

    def can_make_round(self, batch: Batch) -> bool:
        """Take in whatever a callback has changed, and return whether the round that begins now can be one call."""
        self.guard.check(batch)
        for weights in self.learner.networks.objective_weights.values():
            weights.adopt_changes()
        if not (self.round and self.guard.is_traceable and not self.guard.has_step_hooks()):
            return False
        return list(map(id, self._optimisers_state())) == list(map(id, self.state)) and self.round.is_ready()

    def run_round(self, batches: Batches, plan: list[list[Step]]) -> tuple[Tensor, dict[str, Sequence[Tensor]]]:
        """Make each batch's steps. Return the critics' losses on all the rows, and what each step last returned."""
        assert self.round
        progress = self.learner.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        counters = [(each, each.completed) for each in (progress.total, progress.current)]
        latest: dict[str, Sequence[Tensor]] = {}
        row_losses, remaining = [], iter(plan)
        for piece in batches.pieces():
            order = [(n, STEPS.index(step.__name__)) for n in range(piece.updates) for step in next(remaining)]
            losses, results = self.round(piece, *np.array(order).T)
            row_losses.append(losses.clone())  # a graph reuses its results
            latest |= {name: each for name, each in zip(STEPS, results, strict=True) if each}
        optimiser_steps = sum(step.__name__ in self.trained for steps in plan for step in steps)
        for counter, before in counters:  # Lightning's `global_step` counts them
            counter.ready = counter.completed = before + optimiser_steps
        for weights in self.trained.values():
            weights.gather_gradients()
        return torch.cat(row_losses, 1), latest

    def _optimisers_state(self) -> list[Tensor]:
        for adam in self.adams:
            adam.read_settings()
        return [tensor for adam in self.adams for tensor in adam.flat_state.values()]

    def _traced(self, name: str, run: Callable[[Step, Batch], Sequence[Tensor]], *columns: Tensor) -> list[Tensor]:
        with self.guard.tracing():
            return list(run(getattr(self.learner, name), Batch(**dict(zip(self.example, columns, strict=True)))))

    def _compile_gradients(self) -> None:
        self.gradients, learner = {}, self.learner
        with_terms = {f"update_{objective.adds_to}" for objective in learner.objectives or ()}
        for name, weights in self.trained.items() if learner.compiles and self.guard.is_traceable else ():
            if weights.trainable and name not in with_terms:
                function = partial(self._traced, name, partial(self._up_to_the_gradient, weights))
                examples = list(self.example.values())
                self.gradients[name] = Compiled(function, examples, learner.networks.layer_state, "an update")
                weights.gather_gradients()
        self.guard.reset()

    def _up_to_the_gradient(self, weights: FlatWeights, step: Step, batch: Batch) -> list[Tensor]:
        """Run a step without its optimiser, and return the flat gradient before the step's own results."""
        with replaced(self.learner, step_optimiser=lambda weights: None):
            results = step(batch)
        parts = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights.parameters]
        return [torch.cat([part.flatten() for part in parts]), *results]

    def _run_gradient(self, step: Step, batch: Batch) -> Sequence[Tensor]:
        compiled = (self.gradients or {}).get(step.__name__)
        if not (compiled and (results := compiled(*batch.tensors().values()))):
            return step(batch)
        weights = self.trained[step.__name__]
        weights.gather_gradients()  # in case a callback has set them to None
        weights.gradient.copy_(results[0])
        self.learner.step_optimiser(weights)
        return results[1:]


class NativeRound:
    """This runs a round's steps in one call to our own compiled code, on a CPU."""

    def __init__(self, steps: Sequence[Function], example: list[Tensor], state: Sequence[Tensor]) -> None:
        self.compiled: list[Compiled] = []
        for step in steps:
            if not any(each.has_failed for each in self.compiled):
                self.compiled.append(Compiled(step, example, state, "an update", only_native=True))

    def is_ready(self) -> bool:
        return all(each.is_ready() and each.native for each in self.compiled)

    def __call__(self, batches: Batches, updates: np.ndarray, steps: np.ndarray) -> tuple[Tensor, list[Any]]:
        """Make each step on the batch of its update. Return the rows' losses, and each step's last results."""
        columns = list(batches.whole.tensors().values())
        pointers, results = zip(*(each.bound(*columns) for each in self.compiled), strict=True)
        # A call's pointers are its step's first ones, moved on by so many bytes for each earlier update.
        firsts, strides = np.zeros((2, len(pointers), max(map(len, pointers))), np.int64)
        for step, own in enumerate(pointers):
            firsts[step, : len(own)] = own
        strides[:, : len(columns)] = [column.nbytes // batches.updates for column in columns]
        # Every update's losses on its rows are kept. Its other results replace those of the last.
        losses, place = results[CRITICS][0], len(pointers[CRITICS]) - len(results[CRITICS])
        all_losses = losses.new_empty(batches.updates, *losses.shape)
        firsts[CRITICS, place], strides[CRITICS, place] = all_losses.data_ptr(), losses.nbytes
        results[CRITICS][0] = all_losses[-1]

        table, libraries = firsts[steps] + strides[steps] * updates[:, None], [each.native for each in self.compiled]
        for start in range(0, len(steps), LONGEST_CALL):
            run_all(libraries, steps[start : start + LONGEST_CALL], table[start:])  # type: ignore[arg-type]
        return all_losses.transpose(0, 1).flatten(1), [own if step in steps else () for step, own in enumerate(results)]


class CudaGraphRound:
    """This replays a round's kernels as one CUDA graph, in place of thousands of small launches."""

    def __init__(self, steps: Sequence[Function]) -> None:
        self.steps, self.stream, self.warm_rounds = steps, torch.cuda.Stream(), 0
        self.has_failed = False
        self.graphs: dict[bytes, tuple[torch.cuda.CUDAGraph, Batches, Any]] = {}

    def is_ready(self) -> bool:
        return True

    def __call__(self, batches: Batches, updates: np.ndarray, steps: np.ndarray) -> tuple[Tensor, list[Any]]:
        """Make the steps as `NativeRound` does, with one graph for each order of steps."""
        key = steps.tobytes()
        may_capture = self.warm_rounds >= EAGER_ROUNDS and len(self.graphs) < MOST_GRAPHS and not self.has_failed
        if key not in self.graphs and may_capture:
            self._capture(key, batches, updates, steps)
        if key not in self.graphs:
            self.warm_rounds += ACTOR in steps
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                results = self._run(batches, updates, steps)
            torch.cuda.current_stream().wait_stream(self.stream)
            return results
        graph, own, results = self.graphs[key]
        torch._foreach_copy_(list(own.whole.tensors().values()), list(batches.whole.tensors().values()))
        graph.replay()
        return results

    def _capture(self, key: bytes, batches: Batches, updates: np.ndarray, steps: np.ndarray) -> None:
        """It records the kernels, and runs none."""
        own = Batches(Batch(**{name: each.clone() for name, each in batches.whole.tensors().items()}), batches.updates)
        try:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=self.stream):
                results = self._run(own, updates, steps)
            self.graphs[key] = graph, own, results
        except RuntimeError as error:  # such as a layer that reads a value back
            self.has_failed = True
            warnings.warn(f"model.cuda_graphs is not used, since {first_line(error)}", stacklevel=1)

    def _run(self, batches: Batches, updates: np.ndarray, steps: np.ndarray) -> tuple[Tensor, list[Any]]:
        row_losses: list[Tensor] = []
        latest: list[Any] = [()] * len(self.steps)
        for update, step in zip(updates.tolist(), steps.tolist(), strict=True):
            latest[step] = self.steps[step](*batches[update].tensors().values())
            row_losses += [latest[step][0]] if step == CRITICS else []
        return torch.cat(row_losses, 1), latest
