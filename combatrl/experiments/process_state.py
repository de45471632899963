"""Separates the global state of the caller from that of the trials that run in its process."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from threadpoolctl import threadpool_limits

from combatrl.jit.threads import get_default_thread_count, set_thread_limit

#: Tune changes the working directory unless the first is 0. Tune and RLlib set the others.
_VARIABLES = ("RAY_CHDIR_TO_TRIAL_DIR", "TUNE_ORIG_WORKING_DIR", "CUBLAS_WORKSPACE_CONFIG")


@contextmanager
def use_worker_defaults(num_cpus: int) -> Iterator[None]:
    """Apply the settings of a Ray worker with `num_cpus` in the block, and then the caller's."""
    cudnn = torch.backends.cudnn
    with ExitStack() as stack:
        for name in _VARIABLES:
            stack.callback(_set_variable, name, os.environ.get(name))
        os.environ[_VARIABLES[0]] = "0"
        for name in ("deterministic", "benchmark"):
            stack.callback(setattr, cudnn, name, getattr(cudnn, name))
        stack.callback(_set_deterministic_mode, torch.get_deterministic_debug_mode())
        stack.callback(set_thread_limit, get_default_thread_count())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(num_cpus)
        with threadpool_limits(num_cpus, "blas"), torch.inference_mode(False), torch.enable_grad():
            yield


def _set_deterministic_mode(mode: int) -> None:
    # The setter imports torch's compiler, which takes a second.
    if mode != torch.get_deterministic_debug_mode():
        torch.set_deterministic_debug_mode(mode)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
