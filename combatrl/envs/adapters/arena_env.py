"""An arena with one env as a PettingZoo parallel env."""

import numpy as np
from gymnasium.spaces import Box

from combatrl.arena.observations import to_float_observations
from combatrl.envs.adapters import spaces
from combatrl.envs.adapters.parallel_env import BaseParallelEnv, Infos
from combatrl.envs.config.base import EnvConfig
from combatrl.games.game import Game
from combatrl.games.temporal import clamp_horizon
from combatrl.validation.errors import InputError


class ArenaParallelEnv(BaseParallelEnv[Game]):
    """Exposes the agents that a learner controls. The arena acts for the others.

    A dead unit's mask allows only action 0, and it still receives its team's result. Infos hold
    `action_mask` and `learner`; after a step also `reward_components`, and `ltlf_true_props` if
    there is an objective; and after the last step `outcome`.
    """

    metadata = {"name": "combatrl", "render_modes": spaces.RENDER_MODES}  # noqa: RUF012

    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        self.config = config
        self.arena = arena = config.create_arena(1, autoreset=False)
        if not arena.agent_ids:
            raise InputError("seats: no entry is a learner, so the env would have no agents.")
        space = spaces.create_observation_space(arena.game)
        super().__init__(arena.game, config.game_name, arena.agent_ids, space, render_mode)
        self.state_space = Box(space.low.min(), space.high.max(), self.state().shape, np.float32)
        self._learner_names: dict[str, str] = {}

    def state(self) -> np.ndarray:
        """Return the concatenated observations of `possible_agents`."""
        return to_float_observations(self.arena.observations).ravel()

    def resolve_horizon(self, max_steps: int | None) -> int:
        return clamp_horizon(max_steps or 0, self.arena.max_steps)

    def _start_episode(self, seed: int | None) -> None:
        """Skip episodes for which the pools sample no learner."""
        arena, names = self.arena, dict[str, str]()
        while not names:
            arena.reset(seed)
            seed = None
            player_indices = arena.select_agent_columns(arena.game.seating)[0]
            for agent, player_index in zip(self.possible_agents, player_indices, strict=True):
                if (player := arena.seating.players[player_index]).learns:
                    names[agent] = player.name
        self._learner_names = names
        self._agent_indices = {agent: self.possible_agents.index(agent) for agent in names}

    def _step_game(self) -> tuple[dict[str, float], bool, bool]:
        arena = self.arena
        arena.advance()
        all_rewards = arena.rewards[0].tolist()
        rewards = {agent: all_rewards[index] for agent, index in self._agent_indices.items()}
        return rewards, arena.terminated.item(), arena.truncated.item()

    def _get_observations(self) -> dict[str, np.ndarray]:
        observations = to_float_observations(self.arena.observations[0])
        return {agent: observations[index] for agent, index in self._agent_indices.items()}

    def _get_infos(self) -> Infos:
        arena, masks = self.arena, self.arena.masks[0].copy()
        infos: Infos = {
            agent: {"action_mask": masks[index], "learner": self._learner_names[agent]}
            for agent, index in self._agent_indices.items()
        }
        if not arena.lengths.item():
            return infos
        components = (arena.game.components[0] * arena.weights).tolist()
        for agent, index in self._agent_indices.items():
            terms = dict(zip(arena.component_names, components[index]))  # noqa: B905 (faster)
            infos[agent]["reward_components"] = terms
        if arena.monitors:
            true_labels = tuple(sorted(arena.game.get_true_labels(0)))
            for info in infos.values():
                info["ltlf_true_props"] = true_labels
        if arena.finished:
            outcomes = arena.finished.outcomes[0].tolist()
            for agent, index in self._agent_indices.items():
                infos[agent]["outcome"] = dict(
                    zip(arena.outcome_names, outcomes[index], strict=True)
                )
        return infos
