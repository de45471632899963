"""One trial's settings, in the format of `rllib train file`. Imports no Ray."""

import math
import os
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from combatrl.algorithms.catalog import (
    BATCHED_ALGORITHMS,
    DEFAULT_ALGORITHM,
    import_algorithm_class,
)
from combatrl.algorithms.core.env_names import resolve_env
from combatrl.algorithms.core.episode_metrics import EPISODE_METRICS_SETTLED
from combatrl.algorithms.core.plan import (
    check_stop_criteria,
    load_stage_configs,
    require_satisfiable_objectives,
    resolve_settings,
)
from combatrl.algorithms.core.settings import (
    STAGE_STEPS,
    NonNegativeInteger,
    Positive,
    TrainingSettings,
)
from combatrl.envs.config.seat_map import SeatMap
from combatrl.envs.external.factories import is_imported_env
from combatrl.envs.registry import load_env_config
from combatrl.experiments.foreign_keys import reject_foreign_keys
from combatrl.experiments.schedule_checks import describe_unfinished_schedules, get_step_budget
from combatrl.storage.run_layout import CHECKPOINT_METADATA_FILE, ENV_STEPS
from combatrl.validation.errors import InputError, prefix_errors, warn_no_effect
from combatrl.validation.paths import find_directory
from combatrl.validation.settings import Count, Integer, Number, Settings, one_of

#: The stop criteria that are budgets, from which progress can be computed.
BUDGET_METRICS = (ENV_STEPS, f"env_runners/{ENV_STEPS}", "training_iteration", "time_total_s")
_EPISODE_COUNT = "env_runners/num_episodes_lifetime"


def _drop_nulls(criteria: Any) -> Any:
    if not isinstance(criteria, dict):
        return criteria
    return {key: value for key, value in criteria.items() if value is not None}


StopCriteria = Annotated[dict[str, Number], BeforeValidator(_drop_nulls, dict[str, Number | None])]


class CheckpointSettings(Settings):
    #: The number of iterations between checkpoints. With 0, one is saved every two minutes and the
    #: latest two are kept. One is always saved at the end.
    checkpoint_frequency: NonNegativeInteger = 0
    #: How many checkpoints are kept: the latest, or the best by `checkpoint_score_attribute`. The
    #: very last one is always kept too.
    num_to_keep: Count | None = None
    #: The metric that ranks checkpoints for `num_to_keep`, such as `env_runners/win_rate`.
    checkpoint_score_attribute: str | None = None
    #: Whether the highest or the lowest `checkpoint_score_attribute` is best.
    checkpoint_score_order: Literal["max", "min"] = "max"


class BaseExperiment(Settings):
    #: The algorithm: one of CombatRL's, such as `BatchedPPO`, or one of RLlib's own, such as `DQN`.
    run: Any
    #: The env to train on: an id from `combatrl list envs`, a Gymnasium id such as `CartPole-v1`,
    #: `module:Id-v0` for an id that a module registers, or `module.callable` for a class or
    #: function that returns the env.
    env: Any
    #: Metrics and values. Training ends after the iteration in which any of them is reached. Use
    #: `num_env_steps_sampled_lifetime`, `training_iteration`, `time_total_s`, or an episode metric
    #: such as `env_runners/win_rate`. A value of `null` removes its metric.
    stop: StopCriteria = Field({})
    #: A limit in wall-clock seconds for all trials together. To limit each trial, use
    #: `stop.time_total_s`.
    time_budget_s: Positive | None = None
    #: Who controls each agent. This is short for `config.env_config.seats`.
    seats: SeatMap | None = None
    #: How often checkpoints are saved, and which are kept.
    checkpoint_config: CheckpointSettings = Field(default_factory=CheckpointSettings)
    #: A checkpoint directory to continue from, with its step counters. It must have the same
    #: learners, network and features.
    restore: str | None = None
    #: How many times a failed trial restarts from its last checkpoint. -1 is unlimited.
    max_failures: Annotated[Integer, Field(ge=-1)] = 0

    @property
    @abstractmethod
    def seed(self) -> int | None: ...

    @property
    @abstractmethod
    def env_config(self) -> dict[str, Any]: ...

    @property
    def references_code(self) -> bool:
        """Whether the stored form of this experiment loads only with `is_trusted=True`."""
        return False

    @property
    def needs_ray(self) -> bool:
        """Whether it needs Ray even with no remote worker, as to replace a killed process."""
        return self.max_failures != 0

    @abstractmethod
    def get_trainable(self) -> Any: ...

    @abstractmethod
    def get_tune_config(self) -> dict[str, Any]: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def check_metric(self, key: str) -> None:
        """Raise InputError if training never reports the metric `key`."""

    def get_resume_caveat(self) -> str | None:
        """Describe the state that a checkpoint omits, other than in-progress episodes."""
        return None

    def is_done(self, metrics: Mapping[str, Any]) -> bool:
        return any(metrics.get(key, -math.inf) >= threshold for key, threshold in self.stop.items())

    def _dump_common_keys(self) -> dict[str, Any]:
        keys = {"stop", "time_budget_s", "checkpoint_config", "restore", "max_failures"}
        return self.model_dump(mode="json", include=keys, exclude_defaults=True)

    def _check_checkpoint_score(self) -> None:
        if score := self.checkpoint_config.checkpoint_score_attribute:
            with prefix_errors("checkpoint_config.checkpoint_score_attribute"):
                self.check_metric(score)

    def _move_seats(self, env_config: dict[str, Any]) -> None:
        if self.seats is not None:
            if "seats" in env_config:
                raise InputError("seats: is also given under config.env_config. Keep one.")
            env_config["seats"], self.seats = self.seats, None

    @model_validator(mode="after")
    def _find_checkpoint(self, info: ValidationInfo) -> Self:
        if self.restore:
            with prefix_errors("restore"):
                directory = find_directory(
                    self.restore, (info.context or {}).get("search_paths", ())
                )
                if not (directory / CHECKPOINT_METADATA_FILE).exists():
                    raise InputError(
                        f"{directory} is not a checkpoint. A run has them in trial_0/checkpoint_*."
                    )
            self.restore = os.path.abspath(directory)
        return self


class BatchedExperiment(BaseExperiment):
    """For a batched algorithm. Once loaded, it names no env, scenario, map or profile file."""

    run: Annotated[str, one_of("algorithm", BATCHED_ALGORITHMS)]
    env: Annotated[str, BeforeValidator(resolve_env)]
    #: The settings of the algorithm that `run` names. The env's settings go under `env_config`.
    config: TrainingSettings = Field({}, validate_default=True)

    @field_validator("config", mode="plain")
    @classmethod
    def _parse_config(cls, content: Any, info: ValidationInfo) -> TrainingSettings:
        settings_class = BATCHED_ALGORITHMS[info.data.get("run", DEFAULT_ALGORITHM)]
        if isinstance(content, Mapping):
            reject_foreign_keys(content, settings_class.get_key_names())
        return settings_class.model_validate(content)

    @property
    def seed(self) -> int | None:
        return self.config.seed

    @property
    def env_config(self) -> dict[str, Any]:
        return self.config.env_config

    @property
    def references_code(self) -> bool:
        return is_imported_env(self.env) or "labelling_function" in self.env_config

    def get_trainable(self) -> type:
        return import_algorithm_class(self.run)

    def get_tune_config(self) -> dict[str, Any]:
        return self.config.to_dict() | {"env": self.env}

    def check_metric(self, key: str) -> None:
        self._check_stop_criteria({key: 1})

    def _check_stop_criteria(self, criteria: Mapping[str, float]) -> None:
        groups = [
            "env_runners",
            *["evaluation/env_runners"] * bool(self.config.evaluation_interval),
        ]
        env_config = load_env_config(self.env, self.env_config)
        check_stop_criteria(
            criteria, [*BUDGET_METRICS, _EPISODE_COUNT], groups, env_config, self.config
        )

    def is_done(self, metrics: Mapping[str, Any]) -> bool:
        """Training episode metrics count only once stable, and in the last curriculum stage."""
        in_last_stage = metrics.get("curriculum_stage", 0) >= len(self.config.curriculum) - 1
        is_reliable = metrics[EPISODE_METRICS_SETTLED] and in_last_stage
        return any(
            key in metrics and metrics[key] >= threshold
            for key, threshold in self.stop.items()
            if is_reliable
            or key in (*BUDGET_METRICS, _EPISODE_COUNT)
            or key.startswith("evaluation/")
        )

    def to_dict(self) -> dict[str, Any]:
        names = {"run": self.run, "env": self.env}
        return names | self._dump_common_keys() | {"config": self.config.to_dict()}

    @model_validator(mode="after")
    def _resolve(self, info: ValidationInfo) -> Self:
        search_paths, config = (info.context or {}).get("search_paths", ()), self.config
        if not (self.stop or self.time_budget_s):
            raise InputError(
                f"stop: is required, such as {{{ENV_STEPS}: 1e6}}. Or set time_budget_s."
            )
        self._move_seats(config.env_config)
        if not config.evaluation_interval and (
            unused_keys := config.list_changed_evaluation_keys()
        ):
            raise InputError(
                f"config.{unused_keys[0]}: has no effect until evaluation_interval is set."
            )
        config.seed = config.seed or 0
        with prefix_errors("config"):
            self.config = config = resolve_settings(self.env, config, search_paths)
            for stage_config in load_stage_configs(self.env, self.config):
                require_satisfiable_objectives(stage_config)
        with prefix_errors("stop"):
            self._check_stop_criteria(self.stop)
        self._check_checkpoint_score()
        budget = get_step_budget(self.stop, config, config.batch_size)
        notes = (info.context or {}).get("notes", [])
        # A default schedule does not depend on the budget, and a stored experiment lists it too.
        defaults = type(config)().apply_env_defaults(stage_config).to_dict()
        changed = {key: value for key, value in config.to_dict().items() if value != defaults[key]}
        notes += describe_unfinished_schedules(changed, budget)
        step_limits = [
            stage.until for stage in config.curriculum if set(stage.until) == {STAGE_STEPS}
        ]
        exploiter_start = config.self_play.exploiter_start if config.self_play else 0
        start_steps = {
            "the last stage of config.curriculum": sum(until[STAGE_STEPS] for until in step_limits),
            "the exploiter of config.self_play": exploiter_start,
        }
        for feature, start_step in start_steps.items():
            if start_step and start_step >= self.stop.get(ENV_STEPS, math.inf):
                warn_no_effect(feature, "`stop` is reached before it.")
        return self
