"""Starts or joins Ray. Nothing else in this project calls `ray.init`."""

import logging
import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from combatrl.ray_support.patching import patch_attributes
from combatrl.storage.plugins import PLUGINS_VARIABLE

_NODE_RESOURCE_KEYS = ("num_cpus", "num_gpus", "object_store_memory")
_SYSTEM_CONFIG = {"preload_python_modules": ["combatrl.system.deferred_gc"]}


def start_ray(address: str | None = None, num_nodes: int = 1, **init_options: Any) -> None:
    """Start a Ray instance that listens only on loopback and makes no external request.

    A plain `ray.init()` does neither. An instance that this process already uses is kept, and the
    cluster at `address` or `RAY_ADDRESS` is joined unchanged. `init_options` go to `ray.init`.
    `num_nodes > 1` starts a local cluster, with the resources in `init_options` on each node.
    """
    import ray

    if ray.is_initialized():
        return
    init_options.setdefault("logging_level", logging.ERROR)
    if address := get_cluster_address(address):
        if plugins := os.environ.get(PLUGINS_VARIABLE):
            init_options.setdefault("runtime_env", {"env_vars": {PLUGINS_VARIABLE: plugins}})
        ray.init(address, **init_options)
    elif num_nodes > 1:
        resources = {
            key: init_options.pop(key) for key in _NODE_RESOURCE_KEYS if key in init_options
        }
        ray.init(start_local_cluster(num_nodes, **resources).address, **init_options)
    else:
        with _restrict_to_loopback():
            init_options.setdefault("_system_config", dict(_SYSTEM_CONFIG))
            ray.init("local", include_dashboard=False, **init_options)


def get_cluster_address(address: str | None) -> str | None:
    """Return the address of the cluster to join, or None to start a local instance."""
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


def start_local_cluster(num_nodes: int, **resources: Any) -> Any:
    """Start a `ray.cluster_utils.Cluster` on loopback, which exits with this process."""
    from ray._private import utils
    from ray.cluster_utils import Cluster

    # Otherwise Ray writes the address to a file, from which other programs would join the cluster.
    with _restrict_to_loopback(), patch_attributes(utils, write_ray_address=_do_nothing):
        cluster = Cluster()
        for _ in range(num_nodes):
            cluster.add_node(include_dashboard=False, **resources)
    return cluster


@contextmanager
def _restrict_to_loopback() -> Iterator[None]:
    from ray._private import ray_constants, services
    from ray._private.node import Node

    # Fail before Ray starts, because patching a renamed method would disable nothing.
    for name in ("start_api_server", "start_monitor"):
        if name not in vars(Node):
            raise RuntimeError(f"unsupported Ray version: Node.{name} does not exist.")

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Despite its name, this keeps Ray on loopback under Linux too. Ray's other processes read the
    # variable; this one has read it already.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False
    # Otherwise Ray writes a token file to the user's home directory.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # `timeout` signals our whole process group, and Ray must outlive that to save the trials.
    start_process = partial(services.ConsolePopen, process_group=_start_group_leader().pid)
    # Ray's API server queries three cloud providers' metadata services, even with the dashboard
    # and usage statistics off, and no option stops it from starting. Training does not need it.
    # Nor does one machine need the autoscaler, which takes a second to load.
    with (
        patch_attributes(Node, start_api_server=_do_nothing, start_monitor=_do_nothing),
        patch_attributes(services, ConsolePopen=start_process),
    ):
        yield


def _do_nothing(*_: Any, **__: Any) -> None:
    pass


@cache
def _start_group_leader() -> subprocess.Popen[bytes]:
    """Lead a new process group, and kill it when this process ends and so closes the pipe."""
    command = ["/bin/sh", "-c", "read line; kill -KILL 0"]
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
