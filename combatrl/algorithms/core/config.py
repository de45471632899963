"""The AlgorithmConfig of the batched algorithms."""

from functools import cache
from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils import force_list

from combatrl.algorithms.core.env_names import resolve_env
from combatrl.algorithms.core.env_runner import BatchedEnvRunner
from combatrl.algorithms.core.module import (
    ACTION_LAYOUT,
    CRITIC_SIZES,
    CRITIC_VIEWS,
    ENTITY_LAYOUT,
    FEATURE_NAMES,
    IMAGE_SHAPE,
    OBSERVATION_SPACE,
    SCALE_REWARDS,
    STATE_SIZE,
    ActorCritic,
)
from combatrl.algorithms.core.plan import describe_observation_spaces, resolve_settings
from combatrl.algorithms.core.settings import TrainingSettings
from combatrl.algorithms.core.step_recorder import StepRecorder
from combatrl.algorithms.policy_mapping import multi_agent_settings
from combatrl.algorithms.population.exploiter import build_training_assignment
from combatrl.arena.arena import Arena
from combatrl.envs.registry import COMBAT, load_env_config
from combatrl.policies.networks.architecture import LSTM_KEYS, ImageShape
from combatrl.ray_support import algorithm_internals
from combatrl.storage.imports import allow_imports
from combatrl.validation.errors import InputError, make_unknown_name_error

#: The keys of `TrainingSettings` that RLlib's `training()` does not accept.
_ADDED_KEYS = (
    "scale_observations",
    "scale_rewards",
    "use_muon",
    "precision",
    "device",
    "exploring_starts",
    "centralised_critic",
    "self_play",
    "curriculum",
    "initial_weights",
    "extra_losses",
)
_EPISODE_CALLBACKS = (
    "on_environment_created",
    "on_episode_created",
    "on_episode_start",
    "on_episode_step",
    "on_episode_end",
    "on_sample_end",
)
#: The attributes, other than settings, that Algorithm and Tune read or set themselves.
_HANDLED_BY_RLLIB = (
    *("class", "algo_class", "env", "explore", "in_evaluation", "policies", "framework_str"),
    *(
        "placement_strategy",
        "num_cpus_per_env_runner",
        "num_cpus_per_learner",
        "env_runner_health_probe_timeout_s",
        "batch_mode",
        "rollout_fragment_length",
    ),
    *("restart_failed_env_runners", "ignore_env_runner_failures", "max_num_env_runner_restarts"),
    *("delay_between_env_runner_restarts_s", "num_consecutive_env_runner_failures_tolerance"),
    *("simple_optimizer", "policy_mapping_fn", "policies_to_train"),
)
_HANDLED_PREFIXES = ("_", "callbacks_", "log_", "evaluation_", "custom_")


class BatchedConfig(AlgorithmConfig):
    """Accepts the keys of `settings_class`, and rejects those that the algorithm would ignore.

    A subclass sets both class attributes, and implements `get_default_learner_class`.
    """

    default_algorithm_class: ClassVar[type]
    settings_class: ClassVar[type[TrainingSettings]]

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or self.default_algorithm_class)
        self.env = COMBAT
        self._num_agents, self._global_state_size = 1, 0
        self._image_shape: ImageShape | None = None
        self._action_layout: tuple[Any, ...] | None = None
        self._entity_layout: tuple[Any, ...] | None = None
        self._feature_names: list[str] = []
        self._observation_spaces: dict[str, Any] = {}
        self.env_runner_cls = BatchedEnvRunner
        # The runners have no connectors, so there is no state to merge after an iteration.
        algorithm_internals.disable_env_runner_state_sync(self)
        # Every iteration waits this long for a failed runner.
        self.env_runner_health_probe_timeout_s = 0.1
        for key, value in self.settings_class().to_dict().items():
            setattr(self, _get_attribute_name(key), value)
        #: The attributes set since then. The others may get defaults that suit the env.
        self._assigned_names: tuple[str, ...] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        names = vars(self).get("_assigned_names")
        if names is not None and name not in (*names, "_assigned_names"):
            # `freeze` assigns an attribute too, and RLlib refuses any assignment after that.
            object.__setattr__(self, "_assigned_names", (*names, name))

    def training(self, **settings: Any) -> Self:
        algorithm_keys = {*self.settings_class.get_key_names()} - {
            *TrainingSettings.get_key_names()
        }
        for key in (*_ADDED_KEYS, *algorithm_keys):
            if key in settings:
                setattr(self, key, settings.pop(key))
        return super().training(**settings)

    def update_from_dict(self, config_dict: dict[str, Any]) -> Self:
        overrides = {}
        for key, value in config_dict.items():
            attribute = algorithm_internals.translate_config_key(self, _get_attribute_name(key))
            if not hasattr(self, attribute) and not key.startswith("_"):
                raise make_unknown_name_error("key", key, self.settings_class.get_key_names())
            overrides[_get_attribute_name(key)] = value
        names = self._assigned_names
        super().update_from_dict(overrides)
        if "_assigned_names" in overrides:  # `to_dict` lists the defaults too.
            self._assigned_names = (*names, *overrides["_assigned_names"])
        return self

    def get_settings(self) -> TrainingSettings:
        content = {}
        for key, default in _get_default_settings(self.settings_class).items():
            value = getattr(self, name := _get_attribute_name(key))
            if name in self._assigned_names or value != default:
                content[key] = value
        if isinstance(model := content.get("model_config"), DefaultModelConfig):
            defaults = vars(DefaultModelConfig())
            changed = {key: value for key, value in vars(model).items() if value != defaults[key]}
            # RLlib's defaults differ from ours.
            explicit_keys = ("fcnet_hiddens", "fcnet_activation", *LSTM_KEYS * model.use_lstm)
            content["model_config"] = changed | {key: getattr(model, key) for key in explicit_keys}
        content["evaluation_config"] = self.evaluation_config or {}
        if self.in_evaluation:
            # Evaluation runs whole episodes, so the batch size need not divide among runners.
            content["num_env_runners"], content["num_envs_per_env_runner"] = 0, 1
        return self.settings_class.parse(content)

    def copy_resolved(self) -> Self:
        """Return a validated copy with env files inlined, and policies derived from `seats`."""
        config = self.copy(copy_frozen=False)
        with allow_imports():
            config.env = resolve_env(self.env)
            config.validate()
            settings = resolve_settings(config.env, config.get_settings())
        for key, value in settings.to_dict().items():
            setattr(config, _get_attribute_name(key), value)

        env_config = load_env_config(config.env, settings.env_config)
        assignment = build_training_assignment(env_config, settings)
        config._num_agents, config._image_shape = len(assignment.agent_ids), env_config.image_shape
        config._global_state_size = env_config.global_state_size
        config._action_layout = tuple(env_config.action_layout)
        if settings.architecture.is_entity_network and env_config.entity_layout:
            config._entity_layout = env_config.entity_layout.to_tuple()
        if settings.architecture.plugin_network:
            config._feature_names = list(env_config.feature_names)
        config._observation_spaces = describe_observation_spaces(env_config, assignment)
        derived, defaults = multi_agent_settings(assignment), type(self)()
        user_config = {key: getattr(self, key) for key in derived} | {
            "policies": list(self.policies)
        }
        for key, value in user_config.items():
            if key == "policies" and {*value} == {*derived[key]}:
                continue
            if value not in (derived[key], getattr(defaults, key), list(defaults.policies)):
                raise InputError(
                    f"{key}: {self._algorithm_name} derives this from `seats` in the env_config."
                )
        return config.multi_agent(**derived)

    def get_evaluation_config_object(self) -> Self | None:
        config = super().get_evaluation_config_object()
        if config:
            # RLlib merges the two env configs key by key, but a resolved one is complete.
            overrides = self.get_settings().evaluation_config
            config.env_config = overrides.env_config or self.env_config
            config.explore = overrides.explore
        return config

    def validate(self) -> None:
        self.get_settings()
        self._check_component_classes()
        self._reject_ignored_settings()
        super().validate()

    @property
    def model_config(self) -> dict[str, Any]:
        settings = self.get_settings()
        state_size = self._global_state_size if settings.centralised_critic else 0
        view_count = self._num_agents if settings.centralised_critic and not state_size else 1
        return settings.architecture.model_dump(mode="json") | {
            CRITIC_VIEWS: view_count,
            CRITIC_SIZES: settings.critic_sizes,
            STATE_SIZE: state_size,
            SCALE_REWARDS: settings.scale_rewards,
            FEATURE_NAMES: self._feature_names,
            IMAGE_SHAPE: self._image_shape,
            ACTION_LAYOUT: self._action_layout,
            ENTITY_LAYOUT: self._entity_layout,
        }

    def get_multi_rl_module_spec(self, **kwargs: Any) -> Any:
        spec = super().get_multi_rl_module_spec(**kwargs)
        for name, space in self._observation_spaces.items():
            module_spec = spec.rl_module_specs[name]
            module_spec.model_config = module_spec.model_config | {OBSERVATION_SPACE: space}
        return spec

    @property
    def has_remote_workers(self) -> bool:
        return bool(self.num_env_runners or self.evaluation_num_env_runners or self.num_learners)

    def build_learner_connector(self, *args: Any, **kwargs: Any) -> None:
        """The learner uses none, and RLlib's default takes 0.1 s to build."""

    def create_step_recorder(self, arena: Arena) -> StepRecorder | None:
        """Return what adds to an env runner's rollouts, if the algorithm needs more."""
        return None

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=ActorCritic)

    @property
    def _algorithm_name(self) -> str:
        return self.default_algorithm_class.__name__

    def _check_component_classes(self) -> None:
        name, learner_class = self._algorithm_name, self.get_default_learner_class()
        if not issubclass(self.learner_class, learner_class):
            raise InputError(
                f"learner_class: {name} needs a subclass of {learner_class.__name__}; got "
                f"{self.learner_class.__name__}. Use one of RLlib's algorithms for another learner."
            )
        if (spec := algorithm_internals.get_user_module_spec(self)) and not _is_actor_critic(spec):
            raise InputError(
                f"rl_module_spec: {name} trains only its ActorCritic module, which model_config "
                "describes. Use one of RLlib's algorithms for another module."
            )

    def _reject_ignored_settings(self) -> None:
        defaults, keys = vars(type(self)()), self.settings_class.get_key_names()
        ignored = [
            key
            for key, value in vars(self).items()
            if key not in (*keys, *_HANDLED_BY_RLLIB)
            and not key.startswith(_HANDLED_PREFIXES)
            and value != defaults.get(key)
        ]
        fixed_keys = [*algorithm_internals.PIPELINE_ATTRIBUTES, "log_gradients"]
        if not self.in_evaluation:
            fixed_keys += ["batch_mode", "rollout_fragment_length", "explore"]
        ignored += [key.lstrip("_") for key in fixed_keys if getattr(self, key) != defaults[key]]
        ignored += [
            hook
            for hook in _EPISODE_CALLBACKS
            for callbacks in force_list(self.callbacks_class)
            if getattr(self, f"callbacks_{hook}")
            or getattr(callbacks, hook, None) not in (None, getattr(RLlibCallback, hook))
        ]
        if self.evaluation_duration_unit != "episodes":
            ignored.append("evaluation_duration_unit")
        if ignored:
            raise InputError(
                f"{self._algorithm_name} does not use {ignored[0]!r}. It takes: {', '.join(keys)}."
            )


def _is_actor_critic(spec: Any) -> bool:
    if isinstance(specs := getattr(spec, "rl_module_specs", None), dict):
        return all(map(_is_actor_critic, specs.values()))
    return (
        isinstance(spec, RLModuleSpec)
        and issubclass(spec.module_class or ActorCritic, ActorCritic)
        and not (spec.model_config or spec.catalog_class)
    )


@cache
def _get_default_settings(settings_class: type[TrainingSettings]) -> dict[str, Any]:
    return settings_class().to_dict()


def _get_attribute_name(key: str) -> str:
    return algorithm_internals.CONFIG_ATTRIBUTES.get(key, key)
