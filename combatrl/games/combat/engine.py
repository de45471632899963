"""Tick-level combat simulation, independent of any environment API."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from combatrl.games.combat.actions import ACTION_NAMES, NO_OP
from combatrl.games.combat.episode_view import EpisodeView
from combatrl.games.combat.game import CombatGame
from combatrl.games.combat.profiles import ProfileRegistry
from combatrl.games.combat.scenario import Scenario
from combatrl.games.combat.scripts import Script
from combatrl.games.combat.state import Setup
from combatrl.games.game import parse_action, validate_seed
from combatrl.validation.errors import InputError, match_choice

DEFAULT_SCENARIO = "configs/env/mvp_2v2_elimination.yaml"


class SimulationEngine(EpisodeView):
    """Simulates one scenario.

    Units named in `policies` are controlled by those scripted policies, which act on every tick.
    The others take the actions passed to `step`.

    >>> engine = SimulationEngine(policies={"team1_tank_0": "aggressive"})
    >>> events = engine.step({"team0_tank_0": "MOVE_RIGHT"})
    >>> engine.agents["team0_tank_0"]["position"]
    [15.11, 25.0]
    """

    def __init__(
        self,
        scenario: Scenario | Mapping[str, Any] | str | os.PathLike[str] = DEFAULT_SCENARIO,
        seed: int = 0,
        policies: Mapping[str, str] | None = None,
    ) -> None:
        scenario = Scenario.load(scenario)
        scripts = dict.fromkeys(scenario.agent_ids, Script())
        registry = ProfileRegistry()
        for agent_id, policy_id in (policies or {}).items():
            scripts[match_choice("agent id", agent_id, scripts)] = Script.parse(policy_id, registry)
        agent_indices = range(len(scripts))
        super().__init__(
            CombatGame(Setup(scenario), list(scripts.values()), agent_indices, num_envs=1)
        )
        self.game.seating[0] = agent_indices
        self.reset(seed)

    def reset(self, seed: int = 0) -> None:
        """Start a new episode. `seed` determines `match_id` and the `random` policy's actions."""
        self.game.seeds[0] = validate_seed(seed)
        self.game.reset(np.ones(1, bool))

    def step(self, actions: Mapping[str, int | str] | None = None) -> list[dict[str, Any]]:
        """Simulate one tick and return its events. Missing or invalid actions become NO_OP."""
        if self.done:
            return []
        self.game.actions[0] = NO_OP
        for agent_id, action in (actions or {}).items():
            agent_index = self.agent_ids.index(match_choice("agent id", agent_id, self.agent_ids))
            if policy := self.game.scripts[agent_index].policy:
                raise InputError(
                    f"{agent_id} takes no actions: it is controlled by policy {policy!r}."
                )
            if isinstance(action, str):
                action = ACTION_NAMES.index(match_choice("action", action, ACTION_NAMES))
            self.game.actions[0, agent_index] = parse_action(action)
        self.game.step()
        return self.events

    def run(self) -> dict[str, Any]:
        """Run until the episode ends, with NO_OP for unscripted units. Return the scoreboard."""
        self.game.actions[0] = NO_OP
        while not self.done:
            self.game.step()
        return self.scoreboard
