"""Binds remote learners to loopback if Ray is bound to it.

torch's TCP rendezvous listens on every interface, regardless of the address in `init_method`.
"""

import os
from collections.abc import Callable
from functools import partial, update_wrapper
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import ray


def bind_learners_to_loopback() -> None:
    """Patch the rendezvous of every learner group that this process starts later."""
    from ray.train.torch import config as torch_config

    setup = torch_config._setup_torch_process_group
    if not isinstance(setup, partial):
        # Ray names the remote task after the function's `__name__`.
        wrapper = update_wrapper(partial(_setup_process_group, setup), setup)
        torch_config._setup_torch_process_group = wrapper


def _setup_process_group(setup: Callable[..., None], *, init_method: str, **kwargs: Any) -> None:
    if ip_address(ray.util.get_node_ip_address()).is_loopback:
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
        session_directory = ray._private.worker.global_worker.node.get_session_dir_path()
        init_method = Path(session_directory, f"learners-{os.environ['MASTER_PORT']}").as_uri()
    setup(init_method=init_method, **kwargs)
