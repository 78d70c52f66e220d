"""TorchRL's collectors, in this process or in workers, behind one small interface."""

import multiprocessing
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.queues import SimpleQueue
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.collectors import Collector, MultiAsyncCollector, MultiSyncCollector
from torchrl.weight_update import SharedMemWeightSyncScheme

from lit_tennis.core.errors import UserError
from lit_tennis.envs import BatchedEnv, Task
from lit_tennis.experience.explorer import Explorer, Worker


class LocalCollector(Collector):
    """Steps an environment in the learner's process, and can save it in mid-episode."""

    def __init__(self, env: BatchedEnv, explorer: Explorer, worker: Worker, steps: int) -> None:
        explorer.start(env.courts, env.agents, worker)
        super().__init__(
            env,
            explorer,
            frames_per_batch=env.courts * steps,
            trust_policy=True,
            track_traj_ids=False,
            use_buffers=False,
            return_same_td=True,  # without buffers each batch is new, so there is no need to clone it
            no_cuda_sync=True,
            auto_register_policy_transforms=False,
        )

    def collect(self) -> Sequence[TensorDictBase]:
        """Batches of [courts, time], each from one worker."""
        return [self.next()]

    def episode_state(self) -> dict[str, Any] | None:
        if (snapshot := self.env.snapshot()) is None:
            return None
        return {
            "env": {key: torch.from_numpy(array.copy()) for key, array in snapshot.items()},
            "carrier": self._carrier.clone().to_dict(),
            "explorer": self.policy.episode_state(),
        }

    def load_episode_state(self, state: dict[str, Any]) -> None:
        for key, array in self.env.snapshot().items():
            array[...] = state["env"][key].numpy()
        self._carrier.update(state["carrier"])
        self.policy.load_episode_state(state["explorer"])


class Workers:
    """One process for each worker. In step with the learner, or running on while it learns."""

    def __init__(
        self, task: Task, explorer: Explorer, workers: Sequence[Worker], frames: int, asynchronous: bool
    ) -> None:
        """`frames` is the size of one worker's batch."""
        self.errors = multiprocessing.get_context("spawn").SimpleQueue()
        self.asynchronous = asynchronous
        with self._worker_errors():
            self.collector = (MultiAsyncCollector if asynchronous else MultiSyncCollector)(
                [partial(task.make, worker.court_seeds) for worker in workers],
                explorer,
                frames_per_batch=frames if asynchronous else frames * len(workers),
                collector_class=partial(_WorkerCollector, workers=workers, errors=self.errors),
                weight_sync_schemes={"policy": _WatchfulSync(atomic=False)},
                num_threads=torch.get_num_threads(),
                trust_policy=True,
                use_buffers=True,
                auto_register_policy_transforms=False,
            )

    def collect(self) -> Sequence[TensorDictBase]:
        with self._worker_errors():
            self.collector.update_policy_weights_()
            batch = self.collector.next()
        return [batch] if self.asynchronous else batch.unbind(0)

    def episode_state(self) -> None:
        """Workers' open episodes are not saved."""

    def shutdown(self) -> None:
        self.collector.shutdown(timeout=5, raise_on_error=False)

    @contextmanager
    def _worker_errors(self) -> Iterator[None]:
        """TorchRL reports only that a worker has gone. Say why."""
        try:
            yield
        except (RuntimeError, OSError, EOFError) as error:
            raise UserError(f"a worker died: {error if self.errors.empty() else self.errors.get()}") from error


class _WatchfulSync(SharedMemWeightSyncScheme):
    """TorchRL's default, which by itself would wait for ever for a dead worker to acknowledge new weights."""

    def _wait_for_ack(self, worker_ids: Any = None, timeout: float | None = None) -> None:
        for number, queue in self._ack_queues.items():
            if queue._reader not in wait([queue._reader, self.context.procs[number].sentinel]):
                raise RuntimeError(f"worker {number} has gone")
        super()._wait_for_ack(worker_ids, timeout)


class _WorkerCollector(Collector):
    """What TorchRL runs in each worker."""

    def __init__(
        self,
        make_env: Callable[[], BatchedEnv],
        *,
        policy_factory: Callable[[], Explorer],
        workers: Sequence[Worker],
        errors: SimpleQueue,
        **kwargs: Any,
    ) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the learner decides when to stop, and saves first
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwind, so that the environment is closed
        self.errors = errors
        with self._reporting():
            explorer, env = policy_factory(), make_env()
            explorer.start(env.courts, env.agents, workers[kwargs["worker_idx"]])
            super().__init__(env, **kwargs | {"policy": explorer})

    def rollout(self) -> TensorDictBase:
        with self._reporting():
            return super().rollout()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            message = str(error) if isinstance(error, UserError) else traceback.format_exc()
            self.errors.put(message[-4000:])  # more could fill the pipe, and block
            raise EOFError from error  # on which TorchRL's worker ends without printing it all again
