"""Steps PettingZoo's Parallel and AEC envs, and RLlib's MultiAgentEnv."""

import copy
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from combatrl.envs.external.stepper import SEED_MODULUS, Stepper, check_step_result
from combatrl.policies.spaces.actions import find_action_mask
from combatrl.validation.errors import InputError, prefix_errors

_ALL_AGENTS = "__all__"


class Transition(NamedTuple):
    """The result of a reset or a step of one env, by agent."""

    #: Those that act in the next step. The episode has ended if there is none.
    active_agents: Collection[Any]
    observations: Mapping[Any, Any]
    infos: Mapping[Any, Any]
    rewards: Mapping[Any, Any] = {}
    terminated: Collection[Any] = ()
    truncated: Collection[Any] = ()


class MultiAgentStepper(Stepper):
    def create_envs(self) -> None:
        super().create_envs()
        #: For each env, the agents that have acted in its episode and not left it.
        self._present_agents: list[set[Any]] = [set() for _ in self._envs]
        self._active_agents: list[Collection[Any]] = [()] * len(self._envs)

    @abstractmethod
    def _reset_env(self, env: Any, seed: int) -> Transition: ...

    @abstractmethod
    def _step_env(self, env: Any, actions: dict[Any, Any], is_last: bool) -> Transition:
        """With `is_last`, the episode is truncated after this step."""

    @cached_property
    def _agent_indices(self) -> dict[Any, int]:
        return {agent: index for index, agent in enumerate(self._description.action_spaces)}

    def _reset_envs(self, indices: list[int]) -> None:
        # An agent that has yet to be observed must not keep its row from the previous episode.
        self._arrays.observations[indices, :, : len(self._description.feature_names)] = 0
        transitions = []
        for index in indices:
            self._set_current_env(index)
            seed = int(self._arrays.seeds[index]) % SEED_MODULUS
            transitions.append(self._reset_env(self._envs[index], seed))
            if not transitions[-1].active_agents:
                raise InputError("no agent acts after the reset.")
            self._present_agents[index].clear()
            self._write_state(index, self._arrays.states)
        self._write_inputs(indices, transitions)

    def _step_envs(self, indices: list[int], actions: np.ndarray) -> None:
        arrays, transitions = self._arrays, []
        codecs = zip(self._description.action_codecs, self._columns, strict=True)
        decoded = [codec.decode(actions[:, column]) for codec, column in codecs]
        is_last = (arrays.timesteps[indices] >= self._rules.step_limit).tolist()
        arrays.agent_terminated[:] = arrays.agent_truncated[:] = False
        for position, index in enumerate(indices):
            self._set_current_env(index)
            env_actions = {
                agent: decoded[self._agent_indices[agent]][position]
                for agent in self._active_agents[index]
            }
            self._present_agents[index].update(env_actions)
            transition = self._step_env(self._envs[index], env_actions, is_last[position])
            if not transition.rewards.keys() <= self._agent_indices.keys():
                raise InputError(
                    f"the rewards must be keyed by possible_agents {list(self._agent_indices)}; "
                    f"got the keys {list(transition.rewards)}."
                )
            transitions.append(self._write_departures(index, transition, is_last[position]))
            self._write_state(index, arrays.states, arrays.states_before_reset)
            if self._rules.labelling_function:
                self._write_labels(index, transition.observations, transition.infos)
        self._record_duration()
        for agent, agent_index in self._agent_indices.items():
            rewards = [transition.rewards.get(agent, 0) for transition in transitions]
            self._write_rewards(agent_index, indices, rewards)
        self._write_inputs(indices, transitions)

    def _write_departures(self, index: int, transition: Transition, is_last: bool) -> Transition:
        """Set the done flags. At the end of an episode, every agent that is present gets one."""
        arrays, present = self._arrays, self._present_agents[index]
        terminated = set(transition.terminated)
        truncated = set(transition.truncated) - terminated
        if is_last or not transition.active_agents:
            is_truncated = bool(truncated or transition.active_agents)
            (truncated if is_truncated else terminated).update(present - terminated - truncated)
            arrays.terminated[index], arrays.truncated[index] = not is_truncated, is_truncated
            transition = transition._replace(active_agents=())
        for agents, flags in (
            (terminated, arrays.agent_terminated),
            (truncated, arrays.agent_truncated),
        ):
            # Some envs repeat the flags of agents that left earlier.
            for agent in agents & present:
                flags[index, self._columns[self._agent_indices[agent]]] = True
        present -= terminated | truncated
        return transition

    def _write_inputs(self, indices: list[int], transitions: Sequence[Transition]) -> None:
        arrays, rows = self._arrays, self._to_array(indices)
        for index, transition in zip(indices, transitions, strict=True):
            self._active_agents[index] = transition.active_agents
            for agent in transition.active_agents:
                if agent not in self._agent_indices or agent not in transition.observations:
                    self._set_current_env(index)
                    raise InputError(
                        f"the agent {agent!r} acts, so it must be in possible_agents and have an "
                        "observation."
                    )
        for agent, agent_index in self._agent_indices.items():
            column, codec = self._columns[agent_index], self._description.action_codecs[agent_index]
            observed, observations, active, masks = [], [], [], []
            for index, transition in zip(indices, transitions, strict=True):
                if (observation := transition.observations.get(agent)) is not None:
                    observed.append(index)
                    observations.append(observation)
                if agent in transition.active_agents:
                    active.append(index)
                    masks.append(find_action_mask(observation, transition.infos.get(agent)))
            arrays.is_active[rows, column], arrays.masks[rows, column] = False, codec.inactive_mask
            arrays.is_active[self._to_array(active), column] = True
            with prefix_errors(agent):
                self._write_observations(agent_index, observed, observations)
                self._write_masks(agent_index, active, masks)

    def _write_state(self, index: int, *targets: np.ndarray) -> None:
        if size := self._arrays.states.shape[1]:
            state = np.asarray(self._envs[index].state(), np.float32).ravel()
            if len(state) != size or not np.isfinite(state).all():
                raise InputError(f"state() must return {size} finite numbers; got {state}.")
            for target in targets:
                target[index] = state


class ParallelStepper(MultiAgentStepper):
    def _reset_env(self, env: Any, seed: int) -> Transition:
        observations, infos = env.reset(seed=seed)
        return Transition(self._list_agents(env, observations), observations, infos)

    def _step_env(self, env: Any, actions: dict[Any, Any], is_last: bool) -> Transition:
        observations, rewards, *flags, infos = check_step_result(env.step(actions))
        terminated, truncated = ([agent for agent in done if done[agent]] for done in flags)
        departed = {*terminated, *truncated}
        agents = () if _ALL_AGENTS in departed else self._list_agents(env, observations)
        active = [agent for agent in agents if agent not in departed]
        return Transition(active, observations, infos, rewards, terminated, truncated)

    def _list_agents(self, env: Any, observations: Mapping[Any, Any]) -> list[Any]:
        """In RLlib's API, an agent acts whenever it has an observation."""
        return list(observations if self._description.kind == "rllib" else env.agents)


class TurnBasedStepper(MultiAgentStepper):
    """A step is one agent's turn, followed by the empty turns of the agents that then leave."""

    def _reset_env(self, env: Any, seed: int) -> Transition:
        env.reset(seed=seed)
        return self._advance_to_live_agent(env, {}, observes_all=False)

    def _step_env(self, env: Any, actions: dict[Any, Any], is_last: bool) -> Transition:
        env.step(*actions.values())
        return self._advance_to_live_agent(env, dict(env.rewards), observes_all=is_last)

    def _advance_to_live_agent(
        self, env: Any, rewards: Mapping[Any, Any], observes_all: bool
    ) -> Transition:
        observations, infos = {}, dict(env.infos)
        terminated, truncated = list[Any](), list[Any]()
        while env.agents:
            agent = env.agent_selection
            if not ((is_terminated := env.terminations[agent]) or env.truncations[agent]):
                observes_all |= self._rules.observes_all_agents or bool(
                    self._rules.labelling_function
                )
                for other in env.agents if observes_all else ():
                    observations[other] = copy.deepcopy(env.observe(other))
                observations[agent] = env.observe(agent)
                return Transition((agent,), observations, infos, rewards, terminated, truncated)
            if agent in observations:
                raise InputError(f"step(None) must remove the agent {agent!r}, which is done.")
            (terminated if is_terminated else truncated).append(agent)
            observations[agent] = copy.deepcopy(env.observe(agent))
            env.step(None)
        return Transition((), observations, infos, rewards, terminated, truncated)
