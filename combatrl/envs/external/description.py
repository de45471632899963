"""What is known about an external env before it runs: its agents, spaces and capabilities."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Space
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from pettingzoo import AECEnv, ParallelEnv

from combatrl.envs.external.factories import FactoryConfig, create_env
from combatrl.games.action_layout import ActionLayout
from combatrl.policies.spaces.actions import ActionCodec, merge_action_layouts
from combatrl.policies.spaces.descriptions import build_space, describe_space
from combatrl.policies.spaces.observations import ObservationCodec
from combatrl.validation.errors import InputError

SINGLE_AGENT_ID = "agent_0"
#: Maps (env, observation, info) to the truth value of each label.
LabellingFunction = Callable[[Any, Any, Any], Mapping[str, Any]]
EnvKind = Literal["single", "vector", "parallel", "aec", "rllib"]


@dataclass(frozen=True)
class EnvDescription:
    kind: EnvKind
    #: By agent, with the env's own ids as keys.
    observation_spaces: dict[Any, Space[Any]]
    action_spaces: dict[Any, Space[Any]]
    #: The episode length at which the env truncates, if it declares one.
    max_steps: int | None
    state_size: int
    label_names: tuple[str, ...]
    #: The names of the arguments that the env accepts or reads.
    parameter_names: frozenset[str]
    #: The top-level package that defines the env's class.
    package: str
    can_render: bool
    #: The number of episodes that one instance of the env steps.
    vector_size: int = 1
    #: Whether one of those can be reset alone.
    resets_partially: bool = True

    @cached_property
    def agent_ids(self) -> tuple[str, ...]:
        return tuple(map(str, self.action_spaces))

    @cached_property
    def space_groups(self) -> list[int]:
        """For each agent, the index of the first agent with the same spaces."""
        spaces = list(
            zip(self.observation_spaces.values(), self.action_spaces.values(), strict=True)
        )
        return list(map(spaces.index, spaces))

    @cached_property
    def action_layout(self) -> ActionLayout:
        return merge_action_layouts(
            ActionCodec(space).layout for space in self.action_spaces.values()
        )

    @cached_property
    def action_codecs(self) -> list[ActionCodec]:
        return [ActionCodec(space, self.action_layout) for space in self.action_spaces.values()]

    @cached_property
    def observation_codecs(self) -> list[ObservationCodec]:
        return list(map(ObservationCodec, self.observation_spaces.values()))

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """Agents with different spaces have the same columns, of which each uses the first."""
        if len(names := {codec.feature_names for codec in self.observation_codecs}) == 1:
            return names.pop()
        return tuple(f"observation_{index}" for index in range(max(map(len, names))))

    @cached_property
    def image_shape(self) -> tuple[int, int, int] | None:
        shapes = {codec.image_shape for codec in self.observation_codecs}
        return shapes.pop() if len(shapes) == 1 else None

    @property
    def observation_dtype(self) -> type:
        are_uint8 = all(codec.dtype == np.uint8 for codec in self.observation_codecs)
        return np.uint8 if are_uint8 and self.image_shape else np.float32


def describe_env(
    factory: Any, arguments: Mapping[str, Any], labelling_function: LabellingFunction | None
) -> EnvDescription:
    """Create an instance of the env, reset it and close it."""
    config = FactoryConfig(arguments)
    env = create_env(factory, config)
    kind = _find_kind(env)
    with closing(env):
        base, initial_values = env.unwrapped, env.reset(seed=0)
        observation_spaces, action_spaces = (
            # These copies are of Gymnasium's own classes, which can be pickled.
            {
                agent: build_space(describe_space(space))
                for agent, space in _get_spaces(env, kind, name).items()
            }
            for name in ("observation_space", "action_space")
        )
        if kind == "aec":
            initial_values = {agent: env.observe(agent) for agent in env.agents}, env.infos
        elif not (isinstance(initial_values, tuple) and len(initial_values) == 2):
            raise InputError("reset must return (observation, info).")
        labels: Mapping[str, Any] = {}
        if labelling_function and kind == "vector":
            raise InputError("labelling_function: is not for a vector env. Name the single env.")
        if labelling_function:
            labels = compute_labels(labelling_function, base, *initial_values)
        parameter_names = set(config.read_keys)
        for function in (factory, type(base)):
            with suppress(TypeError, ValueError):
                parameter_names |= inspect.signature(function).parameters.keys()
        resets_partially = kind != "vector" or (
            isinstance(env, SyncVectorEnv | AsyncVectorEnv)
            or get_autoreset_mode(env) == AutoresetMode.DISABLED
        )
        metadata = getattr(env, "metadata", {})
        return EnvDescription(
            *(kind, observation_spaces, action_spaces),
            max_steps=_find_max_steps(env, kind) if resets_partially else None,
            state_size=_find_state_size(env) if kind in ("parallel", "aec") else 0,
            label_names=tuple(labels),
            parameter_names=frozenset(parameter_names),
            package=type(base).__module__.partition(".")[0],
            can_render=kind != "vector" and "rgb_array" in metadata.get("render_modes", ()),
            vector_size=env.num_envs if kind == "vector" else 1,
            resets_partially=resets_partially,
        )


def compute_labels(
    function: LabellingFunction, env: Any, observation: Any, info: Any
) -> Mapping[str, Any]:
    labels = function(env, observation, info)
    if not (isinstance(labels, Mapping) and all(isinstance(name, str) for name in labels)):
        raise InputError(
            f"labelling_function must return a dict from label name to bool; got {labels!r}."
        )
    return labels


def get_autoreset_mode(env: Any) -> AutoresetMode:
    # Vector envs of one class share its `metadata`, so that may hold another instance's mode.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)


def _find_kind(env: Any) -> EnvKind:
    match env:
        case ParallelEnv():
            return "parallel"
        case AECEnv():
            return "aec"
        case VectorEnv():
            return "vector"
        case gymnasium.Env():
            return "rllib" if hasattr(env, "get_action_space") else "single"
    raise InputError(
        "it must be a Gymnasium env or vector env, a PettingZoo env or an RLlib MultiAgentEnv; "
        f"got {type(env).__name__}."
    )


def _get_spaces(env: Any, kind: EnvKind, name: str) -> dict[Any, Space[Any]]:
    if kind in ("single", "vector"):
        return {SINGLE_AGENT_ID: getattr(env, f"single_{name}" if kind == "vector" else name)}
    get_space = getattr(env, f"get_{name}" if kind == "rllib" else name)
    if not (agents := getattr(env, "possible_agents", None)):
        raise InputError("possible_agents must list every agent that can take part.")
    return {agent: get_space(agent) for agent in agents}


def _find_max_steps(env: Any, kind: EnvKind) -> int | None:
    if kind in ("single", "vector"):
        return getattr(env.spec, "max_episode_steps", None)
    cycle_count = getattr(env.unwrapped, "max_cycles", None)
    if not isinstance(cycle_count, int) or cycle_count < 1:
        return None
    return cycle_count * (len(env.possible_agents) if kind == "aec" else 1)


def _find_state_size(env: Any) -> int:
    try:
        return np.asarray(env.state(), np.float32).size
    except (NotImplementedError, AttributeError, TypeError):
        # PettingZoo's default reads the optional `metadata`. Some envs have an attribute `state`.
        return 0
