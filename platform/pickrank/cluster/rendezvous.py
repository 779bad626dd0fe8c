"""How Ray Train's workers find each other.

torch's own way is a store that listens on every interface and asks for no password. Workers on one
machine meet in a file instead, and then talk over loopback.
"""

import os
import sys
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import ray.train
import torch.distributed as dist
from ray.train.torch.config import TorchConfig, _TorchBackend

from pickrank.cluster.connect import session_folder


@dataclass
class Rendezvous(TorchConfig):
    """Ray Train's settings for torch, with which one machine opens no port beyond loopback."""

    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _Backend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        """Ray Train calls this for each new group of workers, so again after a failure."""
        if len(set(worker_group.execute(_node))) > 1:
            super().on_start(worker_group, backend_config)
        elif len(worker_group) > 1:
            worker_group.execute(_join, worker_group.execute_single(0, _new_file), backend_config)


def _node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def _new_file() -> str:
    descriptor, path = tempfile.mkstemp(prefix="rendezvous-", dir=session_folder())
    os.close(descriptor)
    return path


def _join(path: str, config: TorchConfig) -> None:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    # As Ray Train does: a collective that times out then fails, and the workers restart.
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    dist.init_process_group(
        config.backend,
        store=dist.FileStore(path, size),  # type: ignore[attr-defined]
        rank=rank,
        world_size=size,
        timeout=timedelta(seconds=config.timeout_s),
    )
