"""Creates the actors of a built-in RLlib algorithm, so that its policies play in an arena."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from ray.rllib.connectors import env_to_module
from ray.rllib.connectors.common.flatten_observations import FlattenObservations
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.distribution.torch import torch_distribution
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from combatrl.algorithms.core.config import BatchedConfig
from combatrl.algorithms.policy_mapping import get_rllib_agents
from combatrl.algorithms.rllib_builtin.action_masks import RestoreActionMask
from combatrl.algorithms.rllib_builtin.actor import BuiltinActor
from combatrl.algorithms.rllib_builtin.actor_inputs import ModuleInputs, list_feature_columns
from combatrl.algorithms.rllib_builtin.envs import APPEND_MASK
from combatrl.algorithms.rllib_builtin.masked_modules import ActionMaskMixin
from combatrl.arena.assignment import Player, PolicyAssignment
from combatrl.envs.config.base import EnvConfig
from combatrl.evaluation.opponents import OpponentAssigner
from combatrl.policies.spaces.actions import ActionCodec
from combatrl.policies.spaces.descriptions import build_space
from combatrl.policies.spaces.observations import ObservationCodec
from combatrl.ray_support.config_attributes import get_connector_factory
from combatrl.ray_support.runner_hooks import get_agent_filter, get_observation_connectors
from combatrl.validation.errors import InputError

#: The connectors that `BuiltinActor` reproduces.
_SUPPORTED_CONNECTORS = (
    env_to_module.AddObservationsFromEpisodesToBatch,
    env_to_module.AddStatesFromEpisodesToBatch,
    env_to_module.AddTimeDimToBatchAndZeroPad,
    env_to_module.AgentToModuleMapping,
    env_to_module.BatchIndividualItems,
    FlattenObservations,
    env_to_module.MeanStdFilter,
    env_to_module.NumpyToTensor,
    RestoreActionMask,
)
_GAUSSIANS = (torch_distribution.TorchDiagGaussian, torch_distribution.TorchSquashedGaussian)
#: The number of episodes for which a `policy_mapping_fn` must give an agent the same module.
_MAPPING_TRIALS = 32


class UnsupportedPolicyError(InputError):
    """Only RLlib's own env runner can run this policy."""


def create_actors(runner: Any, config: EnvConfig) -> dict[tuple[str, str], BuiltinActor]:
    """Return actors by (agent id, module id), for an env runner that trained on `config`."""
    classes = [type(connector) for connector in get_observation_connectors(runner)]
    filter_count = classes.count(env_to_module.MeanStdFilter)
    if (
        get_connector_factory(runner.config, "module_to_env")
        or filter_count > 1
        or not set(classes) <= set(_SUPPORTED_CONNECTORS)
    ):
        raise UnsupportedPolicyError("it has custom connectors")
    actors, shared_actors = {}, dict[Any, BuiltinActor]()
    for rllib_id, agent_id, module_id in _list_agents(runner, config):
        spaces = config.get_space_descriptions(agent_id)
        # RLlib keeps a filter for each agent, even if they share a module.
        if (key := (module_id, repr(spaces), agent_id * filter_count)) not in shared_actors:
            module = get_modules(runner)[module_id]
            shared_actors[key] = _create_actor(runner, module, rllib_id, config, *spaces)
        actors[agent_id, module_id] = shared_actors[key]
    return actors


def can_play_in_arena(config: Any) -> bool:
    """Return whether the modules of a built-in algorithm's `config` act on observations alone."""
    return not (
        get_connector_factory(config, "env_to_module") or config.model_config.get("use_lstm")
    )


def assign_algorithm_policies(algorithm: Any, config: EnvConfig, samples: bool) -> PolicyAssignment:
    actors: Mapping[tuple[str, str], Any]
    if isinstance(algorithm.config, BatchedConfig):
        keys = get_rllib_agents(config.build_assignment()).values()
        actors = {key: algorithm.get_module(key[1]).actor for key in keys}
        samples |= algorithm.config.get_settings().learns_mixed_strategy
    else:
        actors = create_actors(algorithm.env_runner, config)
    players = {actor: Player(key[1], actor=actor, samples=samples) for key, actor in actors.items()}
    return OpponentAssigner(config).assign_policy(lambda *key: players[actors[key]])


def get_modules(runner: Any) -> dict[str, Any]:
    if runner.config.is_multi_agent:
        return dict(runner.module.items())
    return {DEFAULT_MODULE_ID: runner.module}


def _list_agents(runner: Any, config: EnvConfig) -> Iterator[tuple[Any, str, str]]:
    """Yield each learning agent's id in RLlib (None if it is the only one), id and module id."""
    is_multi_agent = runner.config.is_multi_agent
    if not config.is_external:
        for rllib_id, ids in get_rllib_agents(config.build_assignment()).items():
            yield rllib_id if is_multi_agent else None, *ids
    elif not is_multi_agent:
        yield None, config.all_agent_ids[0], DEFAULT_MODULE_ID
    else:
        episodes = [MultiAgentEpisode() for _ in range(_MAPPING_TRIALS)]
        for rllib_id in get_observation_connectors(runner)[0].input_observation_space:
            module_ids = {runner.config.policy_mapping_fn(rllib_id, item) for item in episodes}
            if len(module_ids) > 1:
                raise UnsupportedPolicyError("its policy_mapping_fn depends on the episode")
            yield rllib_id, str(rllib_id), module_ids.pop()


def _create_actor(
    runner: Any,
    module: Any,
    rllib_id: Any,
    config: EnvConfig,
    observation_space: Any,
    action_space: Any,
) -> BuiltinActor:
    """The spaces are descriptions of an external env's, and None for one of our games."""
    connectors = {type(item): item for item in get_observation_connectors(runner)}
    layout = config.action_layout
    codec = ActionCodec(
        build_space(action_space) if action_space else Discrete(layout.mask_size), layout
    )
    _check_action_space(codec.space, module)
    columns, scales = np.arange(len(config.feature_names)), np.ones(len(config.feature_names))
    if observation_space:
        columns, scales = list_feature_columns(
            ObservationCodec(build_space(observation_space)),
            sorts_keys=FlattenObservations in connectors,
        )
    is_masked = isinstance(module, ActionMaskMixin) or runner.config.env_config.get(APPEND_MASK)
    mask_columns = codec.choice_columns if is_masked else np.arange(0)
    space, filter_connector = module.observation_space, connectors.get(env_to_module.MeanStdFilter)
    if not (isinstance(space, Box) and space.low.size == len(columns) + len(mask_columns)):
        raise UnsupportedPolicyError(f"its module takes observations of {space}")
    observation_filter = filter_connector and get_agent_filter(filter_connector, rllib_id)
    inputs = ModuleInputs(
        space, columns, scales, mask_columns, observation_filter, RestoreActionMask in connectors
    )
    return BuiltinActor(module, inputs, codec, runner.config.normalize_actions)


def _check_action_space(space: Any, module: Any) -> None:
    if isinstance(space, Box):
        if (distribution := module.get_inference_action_dist_cls()) not in _GAUSSIANS:
            raise UnsupportedPolicyError(f"its action distribution is {distribution}")
    elif not isinstance(space, Discrete | MultiDiscrete) or np.any(space.start):
        raise UnsupportedPolicyError(f"its action space is {space}")
