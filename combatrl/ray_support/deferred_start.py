"""Lets an Algorithm with no remote worker run without Ray's processes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

import ray
from ray._private import ray_constants
from ray.rllib.env import env_runner_group

from combatrl.ray_support.patching import patch_attributes
from combatrl.ray_support.start import start_ray
from combatrl.system.stop_signals import keep_signal_handlers


@contextmanager
def defer_ray_start() -> Iterator[None]:
    """Construct Algorithms in this block. Ray starts, on loopback, only if something needs it."""
    _redirect_implicit_start()
    if ray.is_initialized():
        yield
        return
    # Otherwise `Trainable.__init__` looks up the route to a public address.
    with patch_attributes(ray_constants, ENABLE_RAY_CLUSTER=False):
        yield


class _RayWithoutObjectStore:
    """Replaces `ray` in the module of EnvRunnerGroup, which stores values even for no worker."""

    def __getattr__(self, name: str) -> Any:
        return getattr(ray, name)

    @staticmethod
    def put(value: Any) -> Any:
        return ray.put(value) if ray.is_initialized() else value


@cache
def _redirect_implicit_start() -> None:
    """Make every plain `ray.init()` in Ray's own code call `start_ray`.

    This is permanent, because an Algorithm or its callbacks may use Ray at any later time.
    """
    original_init = ray.init

    @wraps(original_init)
    def init(*args: Any, **kwargs: Any) -> Any:
        caller_module = sys._getframe(1).f_globals.get("__name__", "")
        if args or kwargs or not caller_module.startswith("ray."):
            return original_init(*args, **kwargs)
        with keep_signal_handlers():
            return start_ray()

    ray.init, env_runner_group.ray = init, _RayWithoutObjectStore()
