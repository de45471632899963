"""The standard workload's envs for stock RLlib, without infos. Remote runners import them too."""

import gymnasium
import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from workload import MULTI_AGENT_CONFIG, MULTI_AGENT_ENV, SINGLE_AGENT_CONFIG

import combatrl
from combatrl.envs import CombatVectorEnv
from combatrl.envs.adapters import spaces


class MinimalVectorEnv(CombatVectorEnv):
    def _get_infos(self) -> dict:
        return {}

    def _get_final_infos(self, ended: np.ndarray) -> dict:
        return {}


# An override of a renamed method would leave the peer with the cost of the infos.
assert all(hasattr(CombatVectorEnv, name) for name in ("_get_infos", "_get_final_infos"))
gymnasium.register("Minimal-v0", vector_entry_point=MinimalVectorEnv, kwargs=SINGLE_AGENT_CONFIG)
VECTOR_ENV_ID = f"{__name__}:Minimal-v0"


class MinimalMultiAgentEnv(MultiAgentEnv):
    def __init__(self, config: object = None) -> None:
        super().__init__()
        seed = int(np.random.randint(1 << 31))
        self.arena = combatrl.make_batch(
            MULTI_AGENT_ENV, 1, seed, autoreset=False, **MULTI_AGENT_CONFIG
        )
        self.agents = self.possible_agents = list(self.arena.agent_ids)
        game = self.arena.game
        self.observation_spaces = dict.fromkeys(self.agents, spaces.create_observation_space(game))
        self.action_spaces = dict.fromkeys(self.agents, spaces.create_action_space(game))

    def key_by_agent(self, rows):
        return dict(zip(self.agents, rows, strict=False))

    def reset(self, *, seed=None, options=None):
        return self.key_by_agent(self.arena.reset()[0][0]), {}

    def step(self, actions):
        arena = self.arena
        arena.actions[0] = [actions[agent] for agent in self.agents]
        arena.advance()
        observations, rewards = arena.observations[0].copy(), arena.rewards[0].tolist()
        dones = ({"__all__": flag.item()} for flag in (arena.terminated, arena.truncated))
        return self.key_by_agent(observations), self.key_by_agent(rewards), *dones, {}
