"""A read-only view of one episode of a batch, as Python values."""

from itertools import groupby
from typing import Any

import numpy as np

from combatrl.games.combat.actions import ACTION_NAMES
from combatrl.games.combat.batch import UnitBatch
from combatrl.games.combat.event_log import ENDED, EVENT_TYPES, SELECTED
from combatrl.games.combat.events import make_event, make_unit_payload
from combatrl.games.combat.invariants import describe_violations
from combatrl.games.combat.scenario import ROLES
from combatrl.games.combat.scripts import Script
from combatrl.games.combat.state import NO_UNIT, TERMINAL_REASONS


class EpisodeView:
    """Every property reads the episode's current state and returns a copy."""

    def __init__(self, game: UnitBatch, env_index: int = 0) -> None:
        self.game = game
        self.scenario = game.scenario
        self.agent_ids = game.all_agent_ids
        self._env_index = env_index

    @property
    def seed(self) -> int:
        return int(self.game.seeds[self._env_index])

    @property
    def match_id(self) -> str:
        return f"{self.scenario.scenario_id}_seed_{self.seed}"

    @property
    def tick(self) -> int:
        return self._get_field("tick")

    @property
    def terminal_reason(self) -> str | None:
        return TERMINAL_REASONS[self._get_field("status")]

    @property
    def done(self) -> bool:
        return self.terminal_reason is not None

    @property
    def winner_team_id(self) -> int | None:
        winner = self._get_field("winner")
        return None if winner == NO_UNIT else winner

    @property
    def error(self) -> str | None:
        """A description of the violated invariants, or None."""
        violations = self._get_field("violations")
        return describe_violations(violations) if violations else None

    @property
    def units(self) -> np.ndarray:
        return self.game.units[self._env_index].copy()

    @property
    def scripts(self) -> list[Script]:
        return [self.game.scripts[index] for index in self.game.seating[self._env_index]]

    @property
    def actions(self) -> dict[str, str]:
        """Each unit's executed action in the latest step, after fallback and reranking."""
        names = [ACTION_NAMES[action] for action in self.units["action"]]
        return dict(zip(self.agent_ids, names, strict=True))

    def format_actions(self) -> dict[str, str]:
        """Return the text that a replay shows for each unit's action in the latest step."""
        return self.actions

    @property
    def events(self) -> list[dict[str, Any]]:
        """The events of the latest step. They are logged only when `num_envs` is 1."""
        log = self.game.logs[self._env_index, : self._get_field("event_count")]
        match_id, units, scripts = self.match_id, self.units, self.scripts
        events = []
        for tick, entries in groupby(log.tolist(), key=lambda entry: entry[0]):
            for index, (_, kind, source, target, values) in enumerate(entries):
                source_id, target_id = self.get_agent_id(source), self.get_agent_id(target)
                if kind == ENDED:
                    payload = {
                        "terminal_reason": self.terminal_reason,
                        "winner_team_id": self.winner_team_id,
                    }
                else:
                    payload = make_unit_payload(
                        kind, units[source], scripts[source], target_id, values.tolist()
                    )
                # A selection reports its intended target only in its payload.
                agent_ids = source_id, None if kind == SELECTED else target_id
                events.append(
                    make_event(match_id, tick, index, EVENT_TYPES[kind], payload, *agent_ids)
                )
        return events

    @property
    def agents(self) -> dict[str, dict[str, Any]]:
        """Each unit's state by agent id, in the replay frame format."""
        rows = self.units.tolist()
        units = (dict(zip(self.game.units.dtype.names or (), row, strict=True)) for row in rows)
        return {
            agent_id: {
                "agent_id": agent_id,
                "team_id": unit["team"],
                "role": list(ROLES)[unit["role"]],
                "position": [unit["x"], unit["y"]],
                "velocity": [unit["vx"], unit["vy"]],
                "facing_vector": [unit["facing_x"], unit["facing_y"]],
                "hp": unit["hp"],
                "max_hp": unit["max_hp"],
                "alive": unit["alive"],
                "movement_speed": unit["speed"],
                "attack_range": unit["range"],
                "attack_damage": unit["damage"],
                "attack_cooldown_ticks": unit["cooldown"],
                "attack_cooldown_max_ticks": unit["max_cooldown"],
                "current_target_id": self.get_agent_id(unit["target"]),
                "ability_cooldown_ticks": 0,
                "status_effects": [],
                "last_action_id": None,
            }
            for agent_id, unit in zip(self.agent_ids, units, strict=True)
        }

    @property
    def scoreboard(self) -> dict[str, Any]:
        units = self.units
        teams = {f"team{team}": units[units["team"] == team] for team in (0, 1)}
        return {
            **{f"{name}_alive": int(team["alive"].sum()) for name, team in teams.items()},
            **{f"{name}_total_hp": float(team["hp"].sum()) for name, team in teams.items()},
            "winner_team_id": self.winner_team_id,
            "terminal_reason": self.terminal_reason,
        }

    def dump_scenario(self) -> dict[str, Any]:
        """Return the scenario, with the units' current positions as their spawn positions."""
        config, agents = self.scenario.model_dump(mode="json"), self.agents
        for team in config["teams"]:
            for agent in team["agents"]:
                agent["spawn_position"] = agents[agent["agent_id"]]["position"]
        return config

    def get_agent_id(self, agent_index: int) -> str | None:
        return None if agent_index == NO_UNIT else self.agent_ids[agent_index]

    def _get_field(self, name: str) -> int:
        return int(self.game.episode_records[name][self._env_index])
