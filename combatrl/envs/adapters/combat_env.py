"""`combatrl/Combat-v0` for Gymnasium."""

import os
from collections.abc import Mapping
from itertools import compress
from typing import Any, TypedDict

import gymnasium
import numpy as np

from combatrl.envs.adapters import spaces
from combatrl.envs.config.combat import CombatEnvConfig
from combatrl.games.combat.actions import ACTION_NAMES
from combatrl.games.combat.episode_view import EpisodeView
from combatrl.games.combat.game import CombatGame
from combatrl.games.combat.observations import FEATURE_NAMES
from combatrl.games.combat.state import NO_UNIT, TERMINAL_REASONS
from combatrl.games.game import parse_action
from combatrl.validation.errors import InputError

EnvSource = CombatEnvConfig | Mapping[str, Any] | str | os.PathLike[str] | None

_TERMINAL_REASONS = tuple(
    "max_ticks" if reason == "timeout" else reason for reason in TERMINAL_REASONS
)


class _TeamId(int):
    """A team id. Gymnasium's vector envs batch plain ints in an array that cannot hold None."""


class RewardBreakdown(TypedDict):
    agent_id: str
    tick: int
    total_reward: float
    #: All weighted terms by name.
    components: dict[str, float]


class CombatRLGymEnv(gymnasium.Env[np.ndarray, Any]):
    """Controls one unit of a combat episode, in which every other unit is scripted.

    `env_config` is an env file or a map of its keys; further keywords override single keys.
    Observations are `Box(-1, 1, (49,), float32)` and actions `Discrete(10)`, named by
    `feature_names` and `action_names`. An elimination terminates, and `max_ticks` truncates.
    `match` exposes the units and the latest step's events.
    docs/reference/games/combat.md has the rules.
    """

    metadata = {"render_modes": spaces.RENDER_MODES, "render_fps": 5}  # noqa: RUF012
    feature_names: tuple[str, ...] = FEATURE_NAMES
    action_names = ACTION_NAMES

    def __init__(
        self, env_config: EnvSource = None, render_mode: str | None = None, **overrides: Any
    ) -> None:
        self.config = config = CombatEnvConfig.load(env_config, overrides)
        self.render_mode = spaces.validate_render_mode(render_mode)
        steps_per_second = config.scenario.tick_rate_hz / config.decision_interval_ticks
        self.metadata = {**self.metadata, "render_fps": steps_per_second}
        self.arena = config.create_arena(1, autoreset=False)
        assert isinstance(self.arena.game, CombatGame)
        self._game, self.feature_names = self.arena.game, self.arena.feature_names
        self.match = EpisodeView(self._game)
        self.observation_space = spaces.create_observation_space(self._game)
        self.action_space = spaces.create_action_space(self._game)

        self._unit_index = self._game.all_agent_ids.index(config.controlled_agent_id)
        self._team_id = config.controlled_team_id
        self._team_ids = [agent.team_id for agent in config.scenario.agents]
        self._ally_ids, self._enemy_ids = config.ally_ids, config.enemy_ids
        self._episode_info: dict[str, Any] = {}
        self._running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start the episode of `seed`, or the next episode of the seed sequence if that is None."""
        if options:
            raise InputError(f"reset takes no options, but got {options!r}.")
        has_stepped = self.arena.lengths.any()
        observations, _ = self.arena.reset(seed)
        super().reset(seed=None if seed is None else int(seed))
        self._running = True
        self._episode_info = {
            "match_id": self.match.match_id,
            "seed": self.match.seed,
            "scenario_id": self.config.scenario.scenario_id,
            "controlled_agent_id": self.config.controlled_agent_id,
            "controlled_team_id": self._team_id,
        }
        units = self._game.units[0]
        spawns = zip(
            self._game.all_agent_ids, units["x"].tolist(), units["y"].tolist(), strict=True
        )
        spawn_positions = {agent_id: [x, y] for agent_id, x, y in spawns}
        info = {**self._get_info(), "spawn_positions": spawn_positions}
        if seed is None and has_stepped:
            # This may be a vector env's autoreset, which cannot batch None with other envs' dicts.
            del info["reward_breakdown"]
        return observations[0, 0], info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset() before step().")
        arena = self.arena
        arena.actions[0, 0] = parse_action(action)
        arena.advance()
        self._running = arena.finished is None
        reward, info = arena.rewards.item(), self._get_info()
        terms = (self._game.components[0, 0] * arena.weights).tolist()
        info["reward_breakdown"] = {
            "agent_id": info["controlled_agent_id"],
            "tick": info["tick"],
            "total_reward": reward,
            "components": dict(zip(arena.component_names, terms, strict=False)),
        }
        observation = arena.observations[0, 0].copy()
        return observation, reward, arena.terminated.item(), arena.truncated.item(), info

    def action_masks(self) -> np.ndarray:
        """Return the mask of legal actions, under the name that sb3-contrib's MaskablePPO calls."""
        return self.arena.masks[0, 0].astype(bool)

    def render(self) -> Any:
        return self._game.draw(0) if self.render_mode else None

    def _get_info(self) -> dict[str, Any]:
        game, team_id = self._game, self._team_id
        tick, reason, winner_team_id, event_count, error_code = game.episode_records.item()
        alive = game.units["alive"][0].tolist()
        team1_alive = sum(compress(self._team_ids, alive))
        alive_counts = (sum(alive) - team1_alive, team1_alive)
        info = {
            **self._episode_info,
            "tick": tick,
            "ally_agent_ids": self._ally_ids.copy(),
            "enemy_agent_ids": self._enemy_ids.copy(),
            "team0_alive": alive_counts[0],
            "team1_alive": alive_counts[1],
            "controlled_agent_alive": alive[self._unit_index],
            "ally_alive_count": alive_counts[team_id] - alive[self._unit_index],
            "enemy_alive_count": alive_counts[1 - team_id],
            "terminal_reason": _TERMINAL_REASONS[reason],
            "winner_team_id": None if winner_team_id == NO_UNIT else _TeamId(winner_team_id),
            "invalid_action": game.units["invalid"].item(self._unit_index),
            "action_mask": game.masks[0, 0].copy(),
            "events_count": event_count,
            "reward_breakdown": None,
        }
        if error_code:
            info["error"] = self.match.error
        return info
