"""An experiment for a built-in RLlib algorithm, on any env."""

import copy
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationInfo, model_validator
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.registry import ALGORITHMS

from combatrl.algorithms.catalog import BATCHED_ALGORITHMS
from combatrl.algorithms.core.plan import load_env_variant
from combatrl.algorithms.rllib_builtin.code_references import find_code_keys
from combatrl.algorithms.rllib_builtin.config_builder import ConfigBuilder
from combatrl.algorithms.rllib_builtin.envs import split_mask_setting
from combatrl.algorithms.rllib_builtin.external_envs import find_env
from combatrl.envs.feasibility import check_goals_feasible
from combatrl.envs.registry import ENV_CONFIGS, load_env_config
from combatrl.experiments.experiment import BUDGET_METRICS, BaseExperiment
from combatrl.experiments.schedule_checks import describe_unfinished_schedules, get_step_budget
from combatrl.validation.errors import (
    InputError,
    make_unknown_name_error,
    match_choice,
    prefix_errors,
)
from combatrl.validation.settings import require_mapping

_RUNNER_METRICS = (
    *("episode_return_mean", "episode_return_min", "episode_return_max"),
    *("episode_len_mean", "episode_len_min", "episode_len_max"),
    *("num_episodes", "num_episodes_lifetime"),
)
#: The metrics under these prefixes depend on the env, the algorithm or callbacks.
_DYNAMIC_METRIC_GROUPS = (
    "learners/",
    "module_episode_returns_mean/",
    "agent_episode_returns_mean/",
)


class BuiltinExperiment(BaseExperiment):
    """`config` has no legacy keys. `run` and `env` are names, or classes from a Python file."""

    run: Any
    env: Any
    config: dict[str, Any] = Field({})
    _search_paths: Sequence[Path] = ()
    _algorithm_config: Any = None

    @property
    def seed(self) -> int | None:
        return self.config.get("seed")

    @property
    def env_config(self) -> dict[str, Any]:
        return self.config.get("env_config") or {}

    @property
    def algorithm_config(self) -> AlgorithmConfig:
        return self._algorithm_config

    @property
    def references_code(self) -> bool:
        return not isinstance(self.run, str) or bool(find_code_keys(self.env, self.config))

    @property
    def needs_ray(self) -> bool:
        """IMPALA and APPO use the object store, and offline input and output use Ray Data."""
        config = self._algorithm_config
        uses_ray = isinstance(config, IMPALAConfig) or config.is_offline or config.output
        return bool(uses_ray) or super().needs_ray

    def get_trainable(self) -> Any:
        return ALGORITHMS[self.run]()[0] if isinstance(self.run, str) else self.run

    def get_tune_config(self) -> dict[str, Any]:
        return self._algorithm_config.to_dict()

    def get_resume_caveat(self) -> str | None:
        if hasattr(self._algorithm_config, "replay_buffer_config"):
            return "RLlib's checkpoints hold no replay buffer, so it starts empty."
        return None

    def to_dict(self) -> dict[str, Any]:
        return {"run": self.run, "env": self.env, **self._dump_common_keys(), "config": self.config}

    @model_validator(mode="after")
    def _resolve(self, info: ValidationInfo) -> Self:
        context = info.context or {}
        self._search_paths, notes = context.get("search_paths", ()), context.get("notes", [])
        if not (isinstance(self.run, type) and issubclass(self.run, Algorithm)):
            with prefix_errors("run"):
                self.run = match_choice("algorithm", self.run, [*BATCHED_ALGORITHMS, *ALGORITHMS])
        with prefix_errors("env"):
            self.env, creator = find_env(self.env, self._search_paths)
        with prefix_errors("config"):
            env_config = require_mapping("env_config", self.env_config)
            self.config |= {"env_config": env_config, "seed": self.seed or 0}
            if self.seats and self.env not in ENV_CONFIGS:
                raise InputError("seats: only CombatRL envs have this key. Use `policies`.")
            self._move_seats(self.config["env_config"])
            if self.env in ENV_CONFIGS:
                self._inline_env_files()
            config = self.get_trainable().get_default_config()
            config.algo_class = self.get_trainable()
            self._set_default_process_counts(config, context.get("cpus", math.inf), notes)
            builder = ConfigBuilder(config, self.env, creator, self._search_paths, notes)
            self._algorithm_config = builder.build(copy.deepcopy(self.config))
        with prefix_errors("stop"):
            for key in self.stop:
                self.check_metric(key)
        self._check_checkpoint_score()
        budget = get_step_budget(self.stop, self._algorithm_config, self._get_sample_size())
        notes += describe_unfinished_schedules(self.config, budget)
        return self

    def _get_sample_size(self) -> int:
        """Return the env steps of one training step."""
        config = self._algorithm_config
        if "n_step" not in vars(config):
            return config.total_train_batch_size if config.train_batch_size else 0
        env_count = config.num_envs_per_env_runner * max(1, config.num_env_runners)
        return config.get_rollout_fragment_length() * env_count

    def _inline_env_files(self) -> None:
        """Replace file names by their content, because remote workers may not have the files."""
        env_config, mask_setting = split_mask_setting(self.env_config)
        with prefix_errors("env_config"):
            arena_config = load_env_config(self.env, env_config, self._search_paths)
            arena_config.to_arena_spec()  # Refuses an impossible shield before any worker starts.
            check_goals_feasible(arena_config)
        self.config["env_config"] = arena_config.to_dict() | mask_setting
        evaluation = self.config.get("evaluation_config")
        overrides = evaluation.get("env_config") if isinstance(evaluation, Mapping) else None
        if isinstance(overrides, Mapping) and overrides.keys() & {
            "env_file",
            *arena_config.exclusive_keys,
        }:
            with prefix_errors("evaluation_config"):
                content = load_env_variant(arena_config, overrides, self._search_paths).to_dict()
            self.config["evaluation_config"] = {**evaluation, "env_config": content}  # type: ignore[dict-item]

    def _set_default_process_counts(
        self, default_config: AlgorithmConfig, cpus: float, notes: list[str]
    ) -> None:
        """Default to a local learner, as the old API stack did, and to runners that fit `cpus`."""
        config = self.config
        if default_config.num_learners:
            config.setdefault("num_learners", 0)
        other_counts = [
            config.get(key, 0) for key in ("num_learners", "evaluation_num_env_runners")
        ]
        free_cpus = max(
            0, cpus - 1 - sum(count for count in other_counts if isinstance(count, int))
        )
        if "num_env_runners" not in config and free_cpus < default_config.num_env_runners:
            config["num_env_runners"] = int(free_cpus)
            notes.append(
                f"num_env_runners is {free_cpus:g}: the default of "
                f"{default_config.num_env_runners} exceeds the available CPUs."
            )

    def check_metric(self, key: str) -> None:
        names = [f"env_runners/{name}" for name in _RUNNER_METRICS]
        if key.startswith("evaluation/") and not self._algorithm_config.evaluation_interval:
            raise InputError(f"{key} is never reported until evaluation_interval is set.")
        known_metrics = [*BUDGET_METRICS, *names, *(f"evaluation/{name}" for name in names)]
        has_callbacks = any(name.startswith("callbacks") for name in self.config)
        is_dynamic = has_callbacks or any(group in key for group in _DYNAMIC_METRIC_GROUPS)
        if key not in known_metrics and not is_dynamic:
            raise make_unknown_name_error("metric", key, known_metrics)
