"""Which Ray a function trains on, and the isolation of the caller from Ray's global state."""

import logging
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from combatrl.api.arguments import parse_integer
from combatrl.ray_support import start
from combatrl.system.global_generators import preserve_global_generators
from combatrl.system.stop_signals import keep_signal_handlers
from combatrl.validation.errors import InputError, RunError

if TYPE_CHECKING:
    from combatrl.experiments.tune_loop import Job
    from combatrl.ray_support.resources import Placement

_RAY_LOGGERS = ("ray", "ray.tune", "ray.rllib", "ray.train")
_MIN_VALUES = {"num_cpus": 1, "num_gpus": 0, "num_nodes": 1, "object_store_memory": 80 << 20}
_ray_lock = threading.RLock()


@dataclass(frozen=True)
class RayOptions:
    """The `--ray-*` flags. They have no effect on a Ray that this process has already started."""

    #: The cluster to join. Defaults to `RAY_ADDRESS`, or else to a new Ray on loopback.
    address: str | None = None
    #: The CPUs of each node. Defaults to this machine's.
    num_cpus: int | None = None
    #: The GPUs of each node. Defaults to this machine's.
    num_gpus: int | None = None
    #: Simulates a cluster with this many nodes.
    num_nodes: int = 1
    #: The size of Ray's object store, in bytes.
    object_store_memory: int | None = None
    #: Whether to print the logs of Ray's workers.
    verbose: bool = False

    def __post_init__(self) -> None:
        for name, min_value in _MIN_VALUES.items():
            value = getattr(self, name)
            if value is not None and parse_integer(name, value) < min_value:
                raise InputError(f"{name} must be at least {min_value:,}; got {value!r}.")
        if self._cluster_address and (self._get_node_resources() or self.num_nodes > 1):
            raise InputError("a cluster has its own resources. Omit the other --ray-* flags.")

    @property
    def total_cpus(self) -> float:
        """Infinite for a cluster, whose size is unknown until it is joined."""
        if self._cluster_address:
            return float("inf")
        return (self.num_cpus or len(os.sched_getaffinity(0))) * self.num_nodes

    @property
    def _cluster_address(self) -> str | None:
        return start.get_cluster_address(self.address)

    def check_resources(self, requests: list[Any]) -> None:
        """Raise InputError if a request cannot fit. A cluster is checked only once it is joined."""
        import ray
        import torch

        from combatrl.ray_support import resources

        if ray.is_initialized():
            nodes = resources.get_node_resources()
        elif self._cluster_address:
            return
        else:
            num_gpus = torch.cuda.device_count() if self.num_gpus is None else self.num_gpus
            nodes = [{"CPU": self.total_cpus / self.num_nodes, "GPU": num_gpus}] * self.num_nodes
        for request in requests:
            resources.check_resources(request, nodes)

    @contextmanager
    def place_jobs(self, jobs: Sequence["Job"], needs_ray: bool) -> Iterator["Placement"]:
        """Prepare this process or Ray to run `jobs`. A Ray that was already running stays so."""
        import ray

        from combatrl.experiments.process_state import use_worker_defaults
        from combatrl.jit.threads import get_default_thread_count
        from combatrl.ray_support import resources

        requests, cpu_count = [job.request for job in jobs], self.total_cpus
        is_local = not self._cluster_address and self.num_nodes == 1
        with ExitStack() as stack:
            stack.enter_context(preserve_global_generators())
            if ray.is_initialized():
                is_local = is_local and resources.is_local()
                cpu_count = resources.get_node_resources()[0].get("CPU", 0)
            else:
                stack.callback(_stop_ray)
            # Processes would take turns on the GPU, whereas the streams of one process overlap.
            shares_gpu = all(job.is_on_gpu and len(job.request.bundles) == 1 for job in jobs)
            is_in_process = (
                is_local
                and not (needs_ray or any(job.needs_ray for job in jobs))
                and (shares_gpu or resources.can_run_in_process(requests, cpu_count))
            )
            if is_in_process:
                num_cpus = min(request.required_resources.get("CPU", 0) for request in requests)
                stack.enter_context(use_worker_defaults(max(1, int(num_cpus))))
            else:
                self._start_ray()
                self.check_resources(requests)
            if not self.verbose:
                stack.enter_context(hide_library_messages())
            # On a cluster, other jobs may have reserved the other CPUs.
            thread_count = int(min(cpu_count, get_default_thread_count())) if is_local else 1
            max_trials = resources.TRIALS_PER_GPU if shares_gpu else 1
            yield resources.Placement(is_in_process, thread_count, max_trials)

    def _start_ray(self) -> None:
        # Otherwise Ray prints a native stack trace at SIGTERM.
        os.environ["RAY_DISABLE_FAILURE_SIGNAL_HANDLER"] = "1"
        options = {"log_to_driver": self.verbose, **self._get_node_resources()}
        try:
            with keep_signal_handlers():
                start.start_ray(self._cluster_address, self.num_nodes, **options)
        except (ConnectionError, ValueError) as error:
            raise RunError(f"Ray did not start: {error}") from None

    def _get_node_resources(self) -> dict[str, int]:
        keys = ("num_cpus", "num_gpus", "object_store_memory")
        resources = {key: int(value) for key in keys if (value := getattr(self, key)) is not None}
        if self.num_nodes > 1 and not self._cluster_address:
            resources.setdefault("num_cpus", int(self.total_cpus) // self.num_nodes)
        return resources


@contextmanager
def isolate_ray() -> Iterator[None]:
    """A process has one connection to Ray, so these blocks run one at a time across threads."""
    with _ray_lock, keep_logging_config():
        yield


@contextmanager
def keep_logging_config() -> Iterator[None]:
    """Restore the logging configuration after a block that imports or runs Ray."""
    root = logging.getLogger()
    levels = {logger: logger.level for logger in (root, *map(logging.getLogger, _RAY_LOGGERS))}
    root_handlers = list(root.handlers)
    try:
        yield
    finally:
        root.handlers[:] = root_handlers
        for logger, level in levels.items():
            logger.setLevel(level)


def _stop_ray() -> None:
    import ray

    if ray.is_initialized():
        ray.shutdown()


@contextmanager
def hide_library_messages() -> Iterator[None]:
    """Filter the handlers, because every Algorithm sets the level of RLlib's logger."""
    record_filter = logging.Filter("no logger")
    with ExitStack() as stack, warnings.catch_warnings():
        # Only the warning of a goal that training never satisfies reaches the caller's filters.
        warnings.filterwarnings("ignore", "(?!objective: )")
        silence_ray_loggers()
        for name in _RAY_LOGGERS:
            for handler in logging.getLogger(name).handlers:
                handler.addFilter(record_filter)
                stack.callback(handler.removeFilter, record_filter)
        yield


def silence_ray_loggers() -> None:
    """Call inside `keep_logging_config`, after importing Ray: the import resets the levels."""
    for name in _RAY_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL)
