"""Gives each env of each RLlib env runner its own reset seed, and seeds the replay buffer.

RLlib uses `seed + worker_index + env_index`, so neighbouring runners and runs share seeds. It also
reuses that seed whenever it samples whole episodes, so evaluation repeats one episode.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ray.rllib.utils.debug.deterministic import update_global_seed_if_necessary

from combatrl.arena.seeding import spawn_seeds
from combatrl.ray_support.runner_hooks import wrap_env_call

#: RLlib adds 1,000,000 and a runner's index to the seed, and NumPy takes 32 bits.
MAX_RLLIB_SEED = (1 << 32) - 1_100_000
#: Envs may pass a seed on as a signed 32-bit integer.
_SEED_MODULUS = 1 << 31


def install_reset_seeds(*, env_runner: Any, **_: Any) -> None:
    """An `on_environment_created` callback."""
    # RLlib calls this again when it replaces a failed env.
    if env_runner.config.seed is not None and not hasattr(env_runner, "seeded_env"):
        env_runner.seeded_env = None
        wrap_env_call(env_runner, "reset", partial(_add_reset_seeds, env_runner))


def seed_replay_buffer(*, algorithm: Any, **_: Any) -> None:
    """An `on_algorithm_init` callback. RLlib's buffers ignore the config's seed."""
    for name in ("local_replay_buffer", "replay_buffer"):
        if (buffer := getattr(algorithm, name, None)) is not None:
            buffer.rng = np.random.default_rng(algorithm.config.seed)


def _add_reset_seeds(runner: Any, reset: Callable[..., Any]) -> Callable[..., Any]:
    env_generation = 0

    def reset_with_derived_seeds(*, seed: Any = None, options: Any = None) -> Any:
        nonlocal env_generation
        if runner.seeded_env is runner.env:
            # An unseeded reset continues each env's stream.
            return reset(seed=None, options=options)
        runner.seeded_env, env_generation = runner.env, env_generation + 1
        # With the step count, a resumed run or a restarted runner does not repeat its episodes.
        key = (
            *(runner.config.seed, runner.worker_index or 0, int(runner.config.in_evaluation)),
            *(int(runner.num_env_steps_sampled_lifetime), env_generation),
        )
        global_seed, *seeds = (spawn_seeds(1 + runner.num_envs, *key) % _SEED_MODULUS).tolist()
        if runner.worker_index:
            # For action sampling, and for envs that use the global generators.
            update_global_seed_if_necessary(runner.config.framework_str, global_seed)
        return reset(seed=seeds, options=options)

    return reset_with_derived_seeds
