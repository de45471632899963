"""An arena with one env and one learning agent as a Gymnasium env."""

from typing import Any

import gymnasium
import numpy as np

from combatrl.envs.adapters.arena_env import ArenaParallelEnv
from combatrl.validation.errors import InputError


class SingleAgentEnv(gymnasium.Env[np.ndarray, Any]):
    """Exposes the only agent of `env`."""

    def __init__(self, env: ArenaParallelEnv) -> None:
        if len(agent_ids := env.possible_agents) != 1:
            raise InputError(
                f"seats: a Gymnasium env requires 1 learner; got {len(agent_ids)}. "
                "Use combatrl.make_parallel for several."
            )
        self._env, self._agent_id = env, agent_ids[0]
        self.observation_space = env.observation_space(self._agent_id)
        self.action_space = env.action_space(self._agent_id)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observations, infos = self._env.reset(seed, options)
        super().reset(seed=None if seed is None else int(seed))
        return observations[self._agent_id], infos[self._agent_id]

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        results: Any = self._env.step({self._agent_id: action})
        return tuple(values[self._agent_id] for values in results)
