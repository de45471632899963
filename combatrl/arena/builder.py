"""Builds an arena from an `ArenaSpec`, on a device, with a replay writer if the spec records."""

from functools import partial
from importlib.util import find_spec

from numpy.typing import ArrayLike

from combatrl.arena.arena import Arena
from combatrl.arena.assignment import DeviceActor
from combatrl.arena.replay import save_replay
from combatrl.arena.spec import ArenaSpec
from combatrl.jit.devices import CPU, CUDA, validate_device
from combatrl.validation.errors import InputError


def build_arena(
    spec: ArenaSpec,
    num_envs: int,
    seed: int | ArrayLike | None = None,
    *,
    autoreset: bool = True,
    device: str = CPU,
) -> Arena:
    """Return a batch of `num_envs` envs. `seed` defaults to `spec.seed`."""
    device = validate_device(device)
    if device == CUDA and (reason := find_cuda_incompatibility(spec)):
        raise InputError(f"device: this env cannot run on cuda, because {reason}. Use cpu.")
    save_recording = None
    if spec.replay_directory is not None:
        save_recording = partial(save_replay, spec, spec.replay_directory)
    return Arena(spec, num_envs, seed, autoreset, save_recording, device)


def find_cuda_incompatibility(spec: ArenaSpec) -> str | None:
    """Return the reason why an arena of `spec` cannot run on a CUDA device, or None if it can."""
    if reason := spec.create_game(1).get_cuda_incompatibility():
        return reason
    for player in spec.assignment.players:
        if player.actor and not isinstance(player.actor, DeviceActor):
            return f"the policy {player.name} runs only on the CPU"
    for name in spec.reward_functions:
        return f"the reward {name} is a Python function"
    for name in spec.select_plugin_labels().names:
        return f"the label {name} is a Python function"
    if spec.replay_directory is not None:
        return "capture_replays records episodes on the CPU"
    if not find_spec("numba_cuda"):
        return "numba-cuda is not installed (pip install 'combatrl[gpu]')"
    return None
