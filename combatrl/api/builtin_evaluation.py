"""Evaluates a checkpoint of one of RLlib's own algorithms in RLlib's env runner."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from combatrl.algorithms.catalog import is_batched_algorithm
from combatrl.api.console import StatusPrinter
from combatrl.api.episode_output import EpisodeOutput
from combatrl.api.ray_options import silence_ray_loggers
from combatrl.envs.external.config import ExternalConfig
from combatrl.envs.external.stepper import SEED_MODULUS
from combatrl.envs.registry import ENV_CONFIGS
from combatrl.evaluation.policy_selection import choose_env
from combatrl.evaluation.runs import EvaluatedPolicy
from combatrl.evaluation.stats.intervals import compute_sample_interval
from combatrl.storage.run_layout import (
    find_builtin_checkpoint,
    find_handicap_file,
)
from combatrl.validation.errors import InputError
from combatrl.validation.settings import merge_settings

#: For one policy on an external env, as in `rllib evaluate`.
DEFAULT_STEPS = 10_000


class LoadOptions(NamedTuple):
    """The arguments of `evaluate_policies` that choose the env and how a policy is loaded."""

    algo: str | None
    env: str | None
    env_file: str | None
    overrides: dict[str, Any]
    samples: bool | None
    render: bool
    trust: bool
    last_seed: int
    status: StatusPrinter

    def split_overrides(self) -> tuple[dict[str, Any], bool | None]:
        """Return the env's overrides, and whether to sample.

        In `rllib evaluate`, --config held an algorithm config, with `explore` and `env_config`.
        """
        overrides = dict(self.overrides)
        explore, nested = overrides.pop("explore", None), overrides.pop("env_config", {})
        if not (isinstance(explore, bool | None) and isinstance(nested, dict)):
            raise InputError("--config: explore must be true or false, and env_config a map.")
        return overrides | nested, explore if self.samples is None else self.samples


def restore_runner_if_needed(
    policies: Sequence[EvaluatedPolicy], options: LoadOptions, is_comparison: bool
) -> Any:
    """Return the env runner of a lone policy that cannot play in an arena, or else None."""
    for policy in policies:
        if checkpoint := policy.directory and find_builtin_checkpoint(policy.directory):
            if runner := _restore_runner(checkpoint, options, is_comparison):
                return runner
        elif not is_batched_algorithm(options.algo or None):
            raise InputError(f"--algo: {policy.name} is not a checkpoint of {options.algo}.")
    if options.render:
        raise InputError(
            "--render: is for RLlib's own algorithms on an external env. To watch an episode, use "
            "`combatrl play --save-replay`."
        )
    return None


def evaluate_with_runner(
    runner: Any, first_seed: int, episodes: int | None, steps: int | None, output: EpisodeOutput
) -> dict[str, Any]:
    """Run complete episodes until `episodes` or `steps` is reached."""
    from combatrl.algorithms.rllib_builtin.runner_episodes import play_episodes

    steps = steps or (None if episodes else DEFAULT_STEPS)
    returns, lengths, total_steps = [], [], 0
    results = play_episodes(runner, count(first_seed), bool(output.rollout_path), output.save_info)
    for result in results:
        returns.append(result.episode_return)
        lengths.append(result.length)
        total_steps += result.length
        output.report_episode(result.episode_return)
        if output.rollout_path:
            output.rollouts.append(result.rollout)
        if len(returns) == episodes or (steps and total_steps >= steps):
            break
    runner.stop()

    columns = {"mean_return": np.array(returns), "mean_length": np.array(lengths)}
    return {
        "env_id": getattr(runner.config.env, "__name__", runner.config.env),
        "episodes": len(returns),
        "first_seed": first_seed,
        **{key: float(column.mean()) for key, column in columns.items()},
        "intervals": {key: compute_sample_interval(column) for key, column in columns.items()},
    }


def _restore_runner(checkpoint: Path, options: LoadOptions, is_comparison: bool) -> Any:
    from combatrl.algorithms.rllib_builtin.actors import UnsupportedPolicyError
    from combatrl.algorithms.rllib_builtin.envs import split_mask_setting
    from combatrl.api.builtin_policies import describe_evaluation_env, load_builtin_policies
    from combatrl.experiments import builtin_runs

    silence_ray_loggers()
    config = builtin_runs.load_config(checkpoint, options.trust)
    if options.algo and options.algo.casefold() != config.algo_class.__name__.casefold():
        raise InputError(f"--algo: {checkpoint} is of {config.algo_class.__name__}.")
    if is_comparison:
        return None
    is_external = config.env not in ENV_CONFIGS
    if not (is_external and _needs_runner(config, options)):
        with suppress(UnsupportedPolicyError):
            load_builtin_policies(checkpoint)
            return None
    if find_handicap_file(checkpoint):
        raise InputError(
            f"{checkpoint}: is a difficulty tier, and these options need RLlib's env runner, which "
            "would omit its random actions. To watch an episode, use `combatrl play --save-replay`."
        )
    if is_external:
        _configure_external_env(config, options)
        return builtin_runs.restore_runner(config, checkpoint, options.trust)
    _, mask_setting = split_mask_setting(config.env_config)
    env = describe_evaluation_env(config)
    overrides, samples = options.split_overrides()
    config.env, env_config = choose_env(options.env, options.env_file, overrides, env)
    config.env_config = env_config.to_dict() | mask_setting
    config.explore = env_config.samples_by_default if samples is None else samples
    return builtin_runs.restore_runner(config, checkpoint, options.trust)


def _needs_runner(config: Any, options: LoadOptions) -> bool:
    """Return whether this evaluation on an external env has a meaning that only RLlib gives it.

    Its return is the sum over all agents, its overrides are of an algorithm's config, and it passes
    the env seeds of any size.
    """
    keys = options.overrides.keys() - {"env_config", "explore"}
    if options.env_file or keys & set(ExternalConfig.get_key_names()):
        return False
    has_rllib_flags = bool(keys or options.env or options.render)
    return config.is_multi_agent or has_rllib_flags or options.last_seed >= SEED_MODULUS


def _configure_external_env(config: Any, options: LoadOptions) -> None:
    from combatrl.experiments.builtin_runs import apply_overrides

    if options.env_file:
        raise InputError(
            f"--env-config is for our envs, and this run trained on "
            f"{getattr(config.env, '__name__', config.env)}. "
            """Use --env ID, or --config '{"env_config": {...}}'."""
        )
    overrides = options.overrides
    if options.samples is not None:
        overrides = overrides | {"explore": options.samples}
    if options.render:
        overrides = merge_settings(overrides, {"env_config": {"render_mode": "human"}})
    options.status.print_notes(apply_overrides(config, options.env, overrides))
