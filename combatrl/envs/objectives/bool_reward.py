"""`BoolRewardWrapper`: rewards the agents of any PettingZoo parallel env by LTLf formulas."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Space
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from combatrl.arena.monitors import Monitors
from combatrl.arena.objective import Objective
from combatrl.arena.plugin_labels import PluginLabels
from combatrl.envs.adapters.parallel_env import (
    BaseParallelEnv,
    Infos,
    StepResult,
    translate_state_errors,
)
from combatrl.envs.config.objective_definitions import (
    BUILTIN_DIALECT_REASON,
    REWARD_MODES,
    Dialect,
    ObjectiveDefinition,
    load_builtin_objectives,
)
from combatrl.envs.objectives.episode_log import EpisodeLog, EpisodeRecord
from combatrl.envs.objectives.exporting import build_digraphs, write_graphs
from combatrl.envs.objectives.labelling import LabelEncoder
from combatrl.envs.objectives.observation_extension import ObservationExtender
from combatrl.games.game import get_label_prefix
from combatrl.ltlf.formula import DEFAULT_DIALECT
from combatrl.validation.errors import (
    InputError,
    make_unknown_name_error,
    match_choice,
    warn_no_effect,
)
from combatrl.validation.settings import Integer, Number, Settings

if TYPE_CHECKING:
    from graphviz import Digraph

Labels = Iterable[str] | Mapping[str, Any]


class RewardContext(NamedTuple):
    """The argument of a handcrafted reward function. All but `labels` and `ended` are by agent."""

    rewards: dict[Any, float]
    labels: frozenset[str]
    infos: Infos
    terminations: dict[Any, bool]
    truncations: dict[Any, bool]
    ended: bool
    #: Mutable storage for the function, cleared at each reset.
    state: dict[Any, Any]


class _Options(Settings):
    max_steps_per_episode: Integer | None
    temporally_extended: bool
    stop_when_decided: bool
    shaping: bool | Number
    dialect: Dialect


class _MonitorArrays:
    """The single-env arrays that `Monitors` reads and writes, with only the objective's columns."""

    def __init__(self, objective: Objective, label_names: tuple[str, ...]) -> None:
        shape, extra_columns = (1, len(objective.goals)), objective.extra_columns
        self.label_names, self.labels = label_names, np.zeros((1, len(label_names)), bool)
        self.observations = np.zeros((*shape, extra_columns.features), np.float32)
        self.components = np.zeros((*shape, extra_columns.components))
        self.outcomes = np.zeros((*shape, extra_columns.outcomes), bool)
        self.terminated, self.truncated = np.zeros(1, bool), np.zeros(1, bool)


class BoolRewardWrapper(BaseParallelWrapper):
    """Gives each agent a reward of 1 on the last step if the episode satisfies its formula.

    `formulas` is one formula for all agents, or a map from agent id or pattern to formula. The true
    labels of a step come from `labeler` or an overridden `label`; builtin games need neither. If
    `labels` lists every label, an unknown atom raises an error at construction. `dialect="spot"`
    parses `formulas` in Spot's notation. See docs/reference/objectives.md.
    """

    def __init__(
        self,
        env: ParallelEnv,
        formulas: Mapping[Any, Any] | str | ObjectiveDefinition,
        max_steps_per_episode: int | None = None,
        *,
        labeler: Callable[..., Labels] | None = None,
        labels: Sequence[str] | None = None,
        temporally_extended: bool = True,
        reward_mode: str = "objective",
        handcrafted_reward_fn: Callable[[RewardContext], Mapping[Any, float]] | None = None,
        stop_when_decided: bool = False,
        shaping: bool | float = False,
        dialect: str = DEFAULT_DIALECT,
    ) -> None:
        if isinstance(env, AECEnv):
            raise InputError("env must be a ParallelEnv; got an AECEnv. Use its `parallel_env()`.")
        super().__init__(env)
        options = _Options.parse(
            {key: value for key, value in locals().items() if key in _Options.model_fields}
        )
        base_env = env.unwrapped
        self._builtin_env = base_env if isinstance(base_env, BaseParallelEnv) else None
        self._labeler, self.handcrafted_reward_fn = labeler, handcrafted_reward_fn
        self.reward_mode, self.shaping = reward_mode, float(options.shaping)
        self.possible_agents, self.agents = list(env.possible_agents), list[Any]()
        self._agent_indices = {agent: index for index, agent in enumerate(self.possible_agents)}

        if self._builtin_env and isinstance(formulas, str):
            formulas = load_builtin_objectives(self._builtin_env.game_name).get(formulas, formulas)
        aliases = self._builtin_env.game.label_aliases if self._builtin_env else None
        definition = ObjectiveDefinition.from_formulas(formulas, options.dialect, aliases)
        if definition.dialect != options.dialect:
            warn_no_effect("dialect", BUILTIN_DIALECT_REASON)
        labels = self._resolve_label_names(labels)
        objective = self._build_objective(definition, labels, options)
        self._includes_native_reward = definition.includes_native_reward
        self._plugin_labels = self._select_plugin_labels(objective.atoms)
        self._label_encoder = LabelEncoder(objective, labels)
        self._arrays = _MonitorArrays(objective, self._label_encoder.names)
        self._monitors = Monitors(objective, list(objective.goals), self._arrays)
        self.automata = dict(zip(self.possible_agents, objective.goals.values(), strict=True))
        self.formulas = {agent: automaton.formula for agent, automaton in self.automata.items()}

        self._extenders = {
            agent: ObservationExtender(env.observation_space(agent), objective.num_features)
            for agent in self.possible_agents
        }
        self.observation_spaces = {
            agent: extender.space for agent, extender in self._extenders.items()
        }
        self.action_spaces = {agent: env.action_space(agent) for agent in self.possible_agents}
        self._log = EpisodeLog(self.possible_agents)
        self._returns = dict.fromkeys(self.possible_agents, 0.0)
        self._reward_state: dict[Any, Any] = {}

    @property
    def reward_mode(self) -> str:
        return self._reward_mode

    @reward_mode.setter
    def reward_mode(self, mode: str) -> None:
        self._reward_mode = match_choice("reward mode", mode, REWARD_MODES)

    @property
    def max_steps_per_episode(self) -> int:
        return self._monitors.objective.horizon

    @property
    def monitor_states(self) -> dict[Any, int]:
        return dict(zip(self.possible_agents, self._monitors.states[0].tolist(), strict=False))

    def observation_space(self, agent: Any) -> Space[Any]:
        return self.observation_spaces[agent]

    def label(
        self,
        observations: dict[Any, Any],
        rewards: dict[Any, float],
        terminations: dict[Any, bool],
        truncations: dict[Any, bool],
        infos: Infos,
    ) -> Labels:
        """Return the labels that are true after a step, given the wrapped env's step result."""
        if self._labeler:
            return self._labeler(observations, rewards, terminations, truncations, infos)
        env = self._builtin_env
        assert env
        labels = env.get_true_labels(self._monitors.objective.horizon)
        if self._plugin_labels.names:
            labels |= self._plugin_labels.get_true_labels(env.game)
        return labels

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[Any, Any], Infos]:
        observations, infos = self.env.reset(seed=seed, options=options)
        self._monitors.reset(np.ones(1, bool))
        self._returns, self._reward_state = dict.fromkeys(self.possible_agents, 0.0), {}
        self.agents = list(self.env.agents)
        return self._extend_observations(observations), infos

    def step(self, actions: Mapping[Any, Any]) -> StepResult:
        if not self.agents:
            raise ResetNeeded("No episode is running. Call reset() before step().")
        observations, native_rewards, terminations, truncations, infos = self.env.step(actions)
        arrays = self._arrays
        labels = self.label(observations, native_rewards, terminations, truncations, infos)
        true_labels, arrays.labels[0] = self._label_encoder.encode_labels(labels)
        arrays.terminated[0] = any(terminations.values()) or any(truncations.values())
        self._monitors.step()
        ended, components = arrays.terminated.item(), arrays.components.tolist()[0]

        handcrafted = None
        if self._reward_mode == "handcrafted":
            flags = terminations, truncations, ended
            context = RewardContext(
                native_rewards, frozenset(true_labels), infos, *flags, self._reward_state
            )
            handcrafted = self._compute_handcrafted_rewards(context, components)
        rewards, new_infos = {}, {}
        for agent in terminations:
            agent_components = components[self._agent_indices[agent]]
            verdict, shaping = agent_components[0], agent_components[1]
            base_reward = verdict if handcrafted is None else handcrafted[agent]
            rewards[agent] = reward = base_reward + self.shaping * shaping
            self._returns[agent] += reward
            new_infos[agent] = info = {
                **infos.get(agent, {}),
                "ltlf_true_props": true_labels,
                "objective_reward": verdict,
                "learner_reward": reward,
            }
            if handcrafted is not None:
                info["handcrafted_reward"] = base_reward

        self._log.step_count += 1
        self.agents = [] if ended else list(self.env.agents)
        if ended:
            outcomes = arrays.outcomes[0, :, 0].astype(float).tolist()
            verdicts = dict(zip(self.possible_agents, outcomes, strict=True))
            self._log.add_episode(
                self._monitors.timesteps.item(), verdicts, self._returns, handcrafted is not None
            )
        terminations, truncations = dict.fromkeys(rewards, ended), dict.fromkeys(rewards, False)
        observations = self._extend_observations(observations)
        return observations, rewards, terminations, truncations, new_infos

    def latest_episode(self, agent: Any) -> EpisodeRecord | None:
        if agent not in self._agent_indices:
            raise make_unknown_name_error("agent", agent, map(str, self._agent_indices))
        return next((record.copy() for record in reversed(self._log.records[agent])), None)

    def episode_logs(self) -> dict[Any, list[EpisodeRecord]]:
        return deepcopy(self._log.records)

    def clear_episode_logs(self) -> None:
        """Clear the log and restart its counters. An in-progress episode becomes episode 1."""
        self._log = EpisodeLog(self.possible_agents)
        self._log.step_count = self._monitors.timesteps.item() if self.agents else 0

    def get_state(self) -> dict[str, Any]:
        """Return the wrapped env's state, the monitor states and the timestep, but not the log."""
        return {
            "env": self.env.get_state(),
            "agents": list(self.agents),
            "step": self._monitors.timesteps.item(),
            "monitors": self._monitors.states[0].tolist(),
            "automata": self._get_fingerprints(),
            "returns": dict(self._returns),
            "reward_state": deepcopy(self._reward_state),
        }

    @translate_state_errors()
    def set_state(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or state.get("automata") != self._get_fingerprints():
            raise InputError(
                "state must come from get_state() of a wrapper with the same formulas."
            )
        agents, returns = list(state["agents"]), dict(state["returns"])
        reward_state = state["reward_state"]
        self._monitors.validate_states(state["monitors"], state["step"], bool(agents))
        self.env.set_state(state["env"])
        self._monitors.load(np.array([state["monitors"]]), state["step"])
        self.agents, self._returns = agents, returns
        self._reward_state = deepcopy(reward_state)

    def export(
        self,
        to_file: bool = True,
        dir: str | os.PathLike[str] = "exports",
        filename: str = "bool_rm.dot",
    ) -> dict[Any, "Digraph"]:
        """Return each agent's automaton graph. By default, write exports/bool_rm_AGENT.dot too."""
        if to_file:
            write_graphs(self.automata, dir, filename)
        return build_digraphs(self.automata)

    def _resolve_label_names(self, labels: Sequence[str] | None) -> Sequence[str] | None:
        if self._labeler or type(self).label is not BoolRewardWrapper.label:
            if isinstance(labels, str):
                raise InputError(f"labels: should be a list of names, not {labels!r}.")
            return None if labels is None else [*map(get_label_prefix, labels)]
        if labels is not None:
            raise InputError(
                "labels: requires `labeler=` or an overridden `label()`, whose labels it lists."
            )
        if not self._builtin_env:
            raise InputError("the env has no labels. Pass `labeler=`, or override `label()`.")
        return self._select_plugin_labels().append_names(self._builtin_env.game.builtin_label_names)

    def _select_plugin_labels(self, atoms: Sequence[str] | None = None) -> PluginLabels:
        env = self._builtin_env
        return PluginLabels(
            env.game_name if env else "", env.game.all_agent_ids if env else (), atoms
        )

    def _build_objective(
        self, definition: ObjectiveDefinition, labels: Sequence[str] | None, options: _Options
    ) -> Objective:
        agent_ids, max_steps = list(map(str, self.possible_agents)), options.max_steps_per_episode
        horizon = max(0, max_steps or 0)
        if self._builtin_env:
            horizon = self._builtin_env.resolve_horizon(max_steps)
        return definition.build_objective(
            agent_ids, labels, horizon, options.temporally_extended, options.stop_when_decided
        )

    def _get_fingerprints(self) -> list[str]:
        return [automaton.fingerprint for automaton in self._monitors.automata]

    def _compute_handcrafted_rewards(
        self, context: RewardContext, components: list[list[float]]
    ) -> dict[Any, float]:
        if self.handcrafted_reward_fn:
            rewards = self.handcrafted_reward_fn(context)
            if not isinstance(rewards, Mapping) or not rewards.keys() <= self._agent_indices.keys():
                raise InputError(
                    f"handcrafted_reward_fn must map agents to rewards; got {rewards!r}."
                )
            return {agent: float(rewards.get(agent, 0)) for agent in self._agent_indices}
        native = context.rewards if self._includes_native_reward else {}
        return {
            agent: sum(components[index][2:], float(native.get(agent, 0)))
            for agent, index in self._agent_indices.items()
        }

    def _extend_observations(self, observations: Mapping[Any, Any]) -> dict[Any, Any]:
        features, indices = self._arrays.observations, self._agent_indices
        return {
            agent: self._extenders[agent].append_features(observation, features[0, indices[agent]])
            if agent in indices
            else observation
            for agent, observation in observations.items()
        }
