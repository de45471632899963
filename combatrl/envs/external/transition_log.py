"""Logs what an external env's own `reset` and `step` take and return."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from combatrl.envs.external.description import SINGLE_AGENT_ID, EnvKind


class TransitionLog:
    """Replaces the two methods on the instance `env`. It keeps only the latest episode."""

    def __init__(self, env: Any, kind: EnvKind) -> None:
        self._env, self._kind = env, kind
        self._env_reset, self._env_step = env.reset, env.step
        env.reset, env.step = self._reset, self._step_turn if kind == "aec" else self._step
        self._rows = defaultdict[Any, list[list[Any]]](list)
        self._observations: dict[Any, Any] = {}
        #: The observation, action and reward so far of each agent's unfinished transition.
        self._pending: dict[Any, list[Any]] = {}

    def finish_episode(self) -> dict[Any, list[list[Any]]]:
        """Return rows of observation, action, next observation, reward, two flags and info.

        They are by agent. The env does not know if an objective or a step limit ended the episode,
        so a last row with neither flag is marked as truncated.
        """
        for agent in list(self._pending) if self._kind == "aec" else ():
            self._add_row(agent, self._env.observe(agent), False, False, self._env.infos[agent])
        for *_, last_row in self._rows.values():
            last_row[5] |= not last_row[4]
        return dict(self._rows)

    def _reset(self, **arguments: Any) -> Any:
        result = self._env_reset(**arguments)
        self._rows, self._pending = defaultdict(list), {}
        if self._kind != "aec":
            self._observations = copy.deepcopy(dict(self._key_by_agent(result[0])))
        return result

    def _step(self, action: Any) -> Any:
        for agent, agent_action in self._key_by_agent(action).items():
            self._pending[agent] = [self._observations[agent], copy.deepcopy(agent_action), 0]
        result = self._env_step(action)
        observations, rewards, terminated, truncated, infos = map(self._key_by_agent, result)
        self._add_rewards(rewards)
        for agent, observation in observations.items():
            flags = terminated.get(agent), truncated.get(agent)
            self._add_row(agent, observation, *flags, infos.get(agent, {}))
        return result

    def _step_turn(self, action: Any) -> None:
        agent, (observation, _, terminated, truncated, info) = (
            self._env.agent_selection,
            self._env.last(),
        )
        self._add_row(agent, observation, terminated, truncated, info)
        self._env_step(action)
        if action is not None:
            self._pending[agent] = [self._observations[agent], action, 0]
            self._add_rewards(self._env.rewards)

    def _add_rewards(self, rewards: Mapping[Any, Any]) -> None:
        for agent, transition in self._pending.items():
            transition[2] += rewards.get(agent, 0)

    def _add_row(
        self, agent: Any, next_observation: Any, terminated: Any, truncated: Any, info: Any
    ) -> None:
        self._observations[agent] = next_observation = copy.deepcopy(next_observation)
        if agent in self._pending:
            observation, action, reward = self._pending.pop(agent)
            results = reward, bool(terminated), bool(truncated), copy.deepcopy(info)
            self._rows[agent].append([observation, action, next_observation, *results])

    def _key_by_agent(self, value: Any) -> Mapping[Any, Any]:
        return {SINGLE_AGENT_ID: value} if self._kind == "single" else value
