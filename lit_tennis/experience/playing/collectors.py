"""TorchRL's collectors, in this process or in workers, behind one small interface."""

import json
import multiprocessing
import os
import pickle
import random
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.queues import SimpleQueue
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
import pettingzoo
import torch
from tensordict import TensorDictBase
from torchrl.collectors import Collector, MultiAsyncCollector, MultiSyncCollector
from torchrl.weight_update import SharedMemWeightSyncScheme

from lit_tennis.core.describe import describe
from lit_tennis.core.errors import UserError
from lit_tennis.core.process_state import environment_kept, replaced, start_method_kept
from lit_tennis.core.processes import stop_signals
from lit_tennis.envs import BatchedEnv, Task
from lit_tennis.envs.base import Rollout, unchecked
from lit_tennis.experience.playing.explorer import Explorer, Worker


class LocalCollector(Collector):
    """This plays an environment in this process, and can save it in mid-episode. A worker runs one too."""

    def __init__(self, env: BatchedEnv, explorer: Explorer, worker: Worker, **options: Any) -> None:
        explorer.start(env.courts, env.agents, worker)
        if not env.frames_played:
            env.readings.watch()
        plain = {"trust_policy": True, "use_buffers": True, "return_same_td": True, "no_cuda_sync": True}
        super().__init__(env, **options | plain | {"policy": explorer, "auto_register_policy_transforms": False})
        self.number = np.full(env.courts, worker.number)
        self.shrink = explorer.shrink
        self.observation, self.starting = self.shrink(env.observation_at_reset), np.ones(env.courts, bool)

    def collect(self) -> list[Rollout]:
        return [_as_rollout(self.next())]

    def rollout(self) -> TensorDictBase:
        """Run TorchRL's loop in numpy, since a TensorDict for each step would cost several times the step itself."""
        env, explorer, steps = self.env, self.policy, []
        explore, observation, starting = explorer.exploring(), self.observation, self.starting
        for _ in range(self.frames_per_batch):
            played = env.play(explore(observation, starting))
            chosen = self.number, observation, played.action, explorer.guided, explorer.ours
            reached = self.shrink(played.outcome.observation)
            result = reached, played.outcome.reward, played.status, played.score, played.done, played.ending
            steps.append((*chosen, *result, *[env.info.copy()] * bool(env.info_keys)))
            for history in explorer.histories.values():
                history.update(played)
            following, starting = env.carry_on(played), played.done
            observation = reached if following is played.outcome.observation else self.shrink(following)
        self.observation, self.starting = observation, starting
        columns = (torch.from_numpy(np.array(column).swapaxes(0, 1)) for column in zip(*steps, strict=True))
        return unchecked(dict(zip(Rollout._fields, columns, strict=False)), env.courts, len(steps))

    def remember_episodes(self) -> None:
        """Keep the open episodes as they are now. It runs before every round, so it leaves slow work to a save."""
        self._remembered = None
        if (snapshot := self.env.snapshot()) is not None:
            arrays = {key: array.copy() for key, array in (snapshot | {"ending": self.env._ending}).items()}
            self._remembered = arrays, self.observation, self.starting, self.policy.episode_state()

    def remembered_episodes(self) -> dict[str, Any] | None:
        if self._remembered is None:
            return None
        arrays, observation, starting, (generator, exploring) = self._remembered
        return {
            "env": {key: torch.from_numpy(array) for key, array in arrays.items()},
            "carrier": {"observation": torch.tensor(observation), "is_init": torch.tensor(starting[:, None])},
            "explorer": {"random": json.dumps(generator)}
            | {key: torch.tensor(each) for key, each in exploring.items()},
        }

    def load_episode_state(self, state: dict[str, Any]) -> None:
        for key, array in self.env.snapshot().items():
            array[...] = state["env"][key].numpy()
        self.env._ending[:] = state["env"]["ending"].numpy()
        carried = state["carrier"]
        self.observation, self.starting = carried["observation"].numpy(), carried["is_init"].numpy()[:, 0]
        arrays = {key: each.numpy().copy() for key, each in state["explorer"].items() if key != "random"}
        self.policy.load_episode_state(json.loads(state["explorer"]["random"]), arrays)


def _as_rollout(batch: TensorDictBase) -> Rollout:
    columns: dict[Any, Any] = dict(batch.items())
    return Rollout(**{name: columns[name].numpy() for name in Rollout._fields if name in columns})


@contextmanager
def spawning() -> Iterator[None]:
    """Keep a new process from running the user's script again, and from looking in the working folder first."""
    with start_method_kept(), environment_kept(), replaced(sys.modules["__main__"], __spec__=None, __file__=None):
        os.environ["PYTHONSAFEPATH"] = "1"
        multiprocessing.set_start_method("spawn", force=True)
        yield


def by_value(value: object) -> tuple[Any, ...]:
    """Pickle an object with its class's code, since pickle would only name a script's or a notebook's classes."""
    return pickle.loads, (cloudpickle.dumps(value),)


class Names:
    """This says what a task may refer to by name: registered ids, and members of the user's script."""

    def __init__(self, task: Task) -> None:
        self.specs: list[dict[str, bytes]] = [{}, {}]
        for specs, registry in zip(self.specs, _registries(), strict=True):
            for name, spec in registry.items():
                with suppress(pickle.PicklingError, TypeError):  # it may well be no concern of this task's
                    specs[name] = cloudpickle.dumps(spec)
        named = [describe(task), *(spec.entry_point for each in _registries() for spec in each.values())]
        script = vars(sys.modules["__main__"])
        self.members = {name: script[name] for name in re.findall(r"__main__[.:](\w+)", str(named)) if name in script}

    def define(self) -> None:
        vars(sys.modules["__main__"]).update(self.members)
        for specs, registry in zip(self.specs, _registries(), strict=True):
            registry |= {name: pickle.loads(spec) for name, spec in specs.items()}


def _registries() -> list[dict[str, Any]]:
    return [gymnasium.registry, pettingzoo.parallel_registry]


class Workers:
    """Each worker has a process, which plays in step with the learner or runs on while it learns."""

    def __init__(
        self, task: Task, explorer: Explorer, workers: Sequence[Worker], frames: int, asynchronous: bool
    ) -> None:
        """`frames` is the size of one worker's batch."""
        self.errors = multiprocessing.get_context("spawn").SimpleQueue()
        self.asynchronous, names = asynchronous, Names(task)
        with self._worker_errors(), spawning():
            self.collector = (MultiAsyncCollector if asynchronous else MultiSyncCollector)(
                [partial(_make_in_worker, task, worker, names) for worker in workers],
                explorer,
                frames_per_batch=frames if asynchronous else frames * len(workers),
                collector_class=partial(_WorkerCollector, workers=workers, errors=self.errors),
                weight_sync_schemes={"policy": SharedMemWeightSyncScheme(atomic=True)},
                num_threads=torch.get_num_threads(),
                trust_policy=True,
                use_buffers=True,
                auto_register_policy_transforms=False,
            )

    def collect(self) -> list[Rollout]:
        with self._worker_errors():
            if not (self.errors.empty() and all(process.is_alive() for process in self.collector.procs)):
                raise RuntimeError("it was killed")  # a sync would wait minutes for its answer
            self.collector.update_policy_weights_()
            try:
                batch = self.collector.next()
            except ValueError as error:  # on finding one dead, TorchRL trips over any other that is slow to end
                raise RuntimeError("it was killed") from error
        return list(map(_as_rollout, [batch] if self.asynchronous else batch.unbind(0)))

    def remember_episodes(self) -> None:
        """Workers' open episodes are not saved."""

    remembered_episodes = remember_episodes

    def shutdown(self) -> None:
        self.collector.shutdown(timeout=5, raise_on_error=False)

    @contextmanager
    def _worker_errors(self) -> Iterator[None]:
        """TorchRL reports only that a worker has gone. Say why."""
        try:
            yield
        except (RuntimeError, OSError, EOFError) as error:
            raise UserError(f"a worker died: {error if self.errors.empty() else self.errors.get()}") from error


def _make_in_worker(task: Task, worker: Worker, names: Names) -> BatchedEnv:
    names.define()
    for seed in (random.seed, np.random.seed, torch.manual_seed):  # a task may draw from any of these
        seed(worker.noise_seed)
    return task.make(worker.court_seeds)


ForkingPickler.register(Explorer, by_value)


class _WorkerCollector(LocalCollector):
    """This is what TorchRL runs in each worker."""

    def __init__(
        self,
        make_env: Callable[[], BatchedEnv],
        *,
        policy_factory: Callable[[], Explorer],
        workers: Sequence[Worker],
        errors: SimpleQueue,
        **kwargs: Any,
    ) -> None:
        for number in stop_signals():
            signal.signal(number, signal.SIG_IGN)  # the learner decides when to stop, and saves first
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwind, so that the environment is closed
        self.errors = errors
        with self._reporting():
            super().__init__(make_env(), policy_factory(), workers[kwargs["worker_idx"]], **kwargs)
        self.shared: TensorDictBase | None = None

    def rollout(self) -> TensorDictBase:
        """TorchRL shares a worker's first batch with the learner's process, and expects the others in its place."""
        with self._reporting():
            batch = super().rollout()
        if self.shared is None:
            self.shared = batch.contiguous().set(("collector", "traj_ids"), torch.zeros(batch.shape, dtype=torch.long))
        return self.shared.update_(batch)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            message = str(error) if isinstance(error, UserError) else traceback.format_exc()
            self.errors.put(message[-4000:])  # more could fill the pipe, and block
            time.sleep(1)  # so that new weights on their way are acknowledged, or the learner would wait a minute
            raise EOFError from error  # on which TorchRL's worker ends without printing it all again
