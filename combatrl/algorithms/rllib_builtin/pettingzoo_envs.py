"""PettingZoo envs as RLlib multi-agent envs.

RLlib's own wrappers order agents by a set, drop the first info of a turn-based env, and never end
an episode in which some agents terminate and the others are truncated.
"""

from typing import Any

from pettingzoo import AECEnv, ParallelEnv
from ray.rllib.env.multi_agent_env import MultiAgentEnv


def adapt_pettingzoo_env(env: Any) -> Any:
    """Wrap a PettingZoo env in a MultiAgentEnv. Return any other env unchanged."""
    if isinstance(env, ParallelEnv):
        return _ParallelAdapter(env)
    return _TurnBasedAdapter(env) if isinstance(env, AECEnv) else env


class _Adapter(MultiAgentEnv):
    def __init__(self, env: Any) -> None:
        super().__init__()
        self.env = env
        self.agents, self.possible_agents = list(env.possible_agents), list(env.possible_agents)
        self.observation_spaces = {agent: env.observation_space(agent) for agent in self.agents}
        self.action_spaces = {agent: env.action_space(agent) for agent in self.agents}

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _add_episode_end(
        self, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> Any:
        is_done = not self.env.agents
        is_truncated = is_done and any(
            truncated[agent] and not terminated[agent] for agent in truncated
        )
        return (
            *(dict(observations), dict(rewards)),
            {**terminated, "__all__": is_done and not is_truncated},
            {**truncated, "__all__": is_truncated},
            {agent: infos.get(agent, {}) for agent in observations},
        )


class _ParallelAdapter(_Adapter):
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        return dict(observations), {agent: infos.get(agent, {}) for agent in observations}

    def step(self, action_dict: Any) -> Any:
        return self._add_episode_end(*self.env.step(action_dict))


class _TurnBasedAdapter(_Adapter):
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.env.reset(seed=seed, options=options)
        observations, *_, infos = self._advance_to_live_agent()
        return observations, infos

    def step(self, action_dict: Any) -> Any:
        self.env.step(action_dict[self.env.agent_selection])
        return self._add_episode_end(*self._advance_to_live_agent())

    def _advance_to_live_agent(self) -> list[dict[Any, Any]]:
        """Return the five step results of that agent, and of those that finished before it."""
        results: list[dict[Any, Any]] = [{} for _ in range(5)]
        while self.env.agents:
            values = _, _, is_terminated, is_truncated, _ = self.env.last()
            for by_agent, value in zip(results, values, strict=True):
                by_agent[self.env.agent_selection] = value
            if not (is_terminated or is_truncated):
                break
            self.env.step(None)
        return results
