"""Checks trials' resource requests. Tune would leave an infeasible one pending forever."""

from collections.abc import Mapping, Sequence
from ipaddress import ip_address
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import ray
from ray.tune import PlacementGroupFactory
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from combatrl.system.temporary import temporary_directory
from combatrl.validation.errors import InputError

Resources = Mapping[str, float]
#: Trials with `device: cuda` that share a GPU. CUDA has 8 hardware queues by default.
TRIALS_PER_GPU = 8
_CONFIG_KEYS = {
    "CPU": "num_env_runners, evaluation_num_env_runners, num_learners or num_cpus_for_main_process",
    "GPU": "num_gpus_per_learner or num_gpus_per_env_runner",
}


class Placement(NamedTuple):
    #: Whether the trials run in the calling process, and not in Ray's actors.
    is_in_process: bool
    #: For all trials together.
    thread_count: int
    #: In the calling process, at a time.
    max_trials: int = 1


def get_node_resources() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def is_local() -> bool:
    """Return whether the running Ray has one node, which listens only on loopback."""
    return len(get_node_resources()) == 1 and ip_address(ray.util.get_node_ip_address()).is_loopback


def can_run_in_process(requests: Sequence[PlacementGroupFactory], total_cpus: float) -> bool:
    """Return whether no trial has a remote worker or a GPU, and no two could run concurrently."""
    if any(len(r.bundles) > 1 or r.required_resources.keys() - {"CPU"} for r in requests):
        return False
    smallest = sorted(request.required_resources.get("CPU", 0) for request in requests)[:2]
    return len(requests) == 1 or sum(smallest) > total_cpus


def check_resources(request: PlacementGroupFactory, nodes: Sequence[Resources]) -> None:
    for resource, required in request.required_resources.items():
        advice = f"Lower {_CONFIG_KEYS.get(resource, 'its custom resources')}."
        available = [node.get(resource, 0) for node in nodes]
        if required > sum(available):
            raise InputError(
                f"a trial needs {required:g} {resource}s and there are {sum(available):g}. {advice}"
                + " Or let processes share cores, with --ray-num-cpus." * (resource == "CPU")
            )
        largest_bundle = max(bundle.get(resource, 0) for bundle in request.bundles)
        if largest_bundle > max(available):
            raise InputError(
                f"one process needs {largest_bundle:g} {resource}s "
                f"and no node has over {max(available):g}. " + advice
            )
    _check_placement(request, nodes)


def _check_placement(request: PlacementGroupFactory, nodes: Sequence[Resources]) -> None:
    bundles, strategy = request.bundles, request.strategy
    for bundle in [request.required_resources] if strategy == "STRICT_PACK" else bundles:
        capacities = [
            min(int(node.get(name, 0) / amount + 1e-9) for name, amount in bundle.items() if amount)
            for node in nodes
        ]
        if strategy == "STRICT_SPREAD":
            fits = len(bundles) <= len(nodes) and bundles.count(bundle) <= sum(
                map(bool, capacities)
            )
        else:
            fits = max(1, bundles.count(bundle)) <= sum(capacities)
        if not fits:
            raise InputError(
                f"placement_strategy: {strategy} cannot place a trial's {len(bundles)} processes "
                f"on {len(nodes)} node{'s' * (len(nodes) > 1)}. "
                + (
                    "Use PACK or SPREAD."
                    if "STRICT" in strategy
                    else f"Lower {_CONFIG_KEYS['CPU']}."
                )
            )


def find_nodes_with_access(directory: Path) -> list[str] | None:
    """Return the ids of the nodes that can access `directory`, or None if all can."""
    if not ray.is_initialized() or len(get_node_resources()) == 1:
        return None
    node_ids = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    with temporary_directory(directory.resolve()) as marker:
        check_marker = ray.remote(num_cpus=0)(lambda: marker.exists())
        tasks = [
            check_marker.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False))
            for node in node_ids
        ]
        visibility = ray.get([task.remote() for task in tasks])
    if not any(visibility):
        raise InputError(
            f"no node of the cluster can access {directory}. Set --out to a shared directory."
        )
    return None if all(visibility) else list(compress(node_ids, visibility))


def restrict_to_nodes(
    request: PlacementGroupFactory, nodes: list[str] | None
) -> PlacementGroupFactory:
    """Restrict the trial's main process, which writes the checkpoints, to the ids in `nodes`."""
    if nodes is None:
        return request
    trial_bundle, *worker_bundles = request.bundles
    selectors = [{"ray.io/node-id": f"in({','.join(nodes)})"}, *({} for _ in worker_bundles)]
    return PlacementGroupFactory(
        [trial_bundle, *worker_bundles], request.strategy, bundle_label_selector=selectors
    )
