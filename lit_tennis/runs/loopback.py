"""DDP that, on one machine, listens on loopback alone."""

import os
import socket
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

LOOPBACK = "127.0.0.1"


class LoopbackDDP(DDPStrategy):
    """This is DDP on loopback alone. torch's rendezvous store binds every interface unless it is handed a socket."""

    def __init__(self, timeout: timedelta = timedelta(minutes=5), **kwargs: Any) -> None:
        super().__init__(timeout=timeout, **kwargs)

    def setup_distributed(self) -> None:
        cluster = self.cluster_environment
        if self.num_nodes == 1 and isinstance(cluster, LightningEnvironment) and not dist.is_initialized():
            self.set_world_ranks()
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(variable, socket.if_indextoname(1))  # lo, or lo0
            port, first = cluster.main_port, self.global_rank == 0
            listener = socket.create_server((LOOPBACK, port)).detach() if first else None
            store = dist.TCPStore(LOOPBACK, port, self.world_size, first, master_listen_fd=listener)
            backend = self._get_process_group_backend()
            dist.init_process_group(
                backend, store=store, rank=self.global_rank, world_size=self.world_size, timeout=self._timeout
            )
        super().setup_distributed()
