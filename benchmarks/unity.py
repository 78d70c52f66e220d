"""Steps a second against one stand-in player: ours over each protocol, and TorchRL's `UnityMLAgentsEnv`."""

import lit_tennis.envs.unity.mlagents_import  # noqa: F401

# isort: split
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import grpc
from mlagents_envs import rpc_communicator
from mlagents_envs.environment import UnityEnvironment
from torchrl.envs import EnvBase, UnityMLAgentsWrapper

from benchmarks.common import spread
from lit_tennis.envs import Unity
from tests.envs.unity.stand_in import build
from tests.helpers import free_port


def listen_on_loopback(self: Any) -> None:
    """In place of mlagents-envs' own `create_server`, which listens on every interface."""
    self.server = grpc.server(ThreadPoolExecutor(max_workers=10))
    self.unity_to_external = rpc_communicator.UnityToExternalServicerImplementation()
    rpc_communicator.add_UnityToExternalProtoServicer_to_server(self.unity_to_external, self.server)
    self.server.add_insecure_port(f"127.0.0.1:{self.port}")
    self.server.start()
    self.is_open = True


def steps_per_second(env: EnvBase, steps: int = 500) -> float:
    with closing(env):
        env.rollout(20, break_when_any_done=False)
        start = time.perf_counter()
        env.rollout(steps, break_when_any_done=False)
        return steps / (time.perf_counter() - start)


def torchrls(path: str) -> float:
    """`UnityMLAgentsEnv` is this wrapper, around a client that it builds itself."""
    port = free_port()
    with subprocess.Popen([path, "--mlagents-port", str(port)]):
        return steps_per_second(UnityMLAgentsWrapper(UnityEnvironment(base_port=port)))


if __name__ == "__main__":
    rpc_communicator.RpcCommunicator.create_server = listen_on_loopback
    rpc_communicator.RpcCommunicator.check_port = lambda *_: None
    with tempfile.TemporaryDirectory() as folder:
        legacy, modern = (build(Path(folder) / protocol, protocol) for protocol in ("legacy", "modern"))
        rates = [
            [steps_per_second(Unity(path).make([0])) for path in (legacy, modern)] + [torchrls(modern)]
            for _ in range(3)
        ]
    for name, values in zip(("ours, API-4", "ours, 1.x", "TorchRL, 1.x"), zip(*rates, strict=True), strict=True):
        print(f"{name}: {spread(values)} steps/s")
