"""Runs the learned policies of a recorded episode again, to store their outputs in its replay."""

from collections import defaultdict
from typing import Any

import numpy as np

from combatrl.arena.assignment import Player
from combatrl.arena.recording import Recording
from combatrl.arena.reflector import Reflector
from combatrl.games.game import Game


class DecisionLog:
    """`game` has one env, whose first agents are `recording.open_ids`."""

    def __init__(self, game: Game, recording: Recording, reflector: Reflector | None) -> None:
        self._game, self._agent_ids = game, recording.open_ids
        self._teams = reflector.is_mirrored if reflector else np.zeros(len(self._agent_ids), bool)
        self._columns = defaultdict[Player, list[int]](list)
        self._hidden_states: dict[Player, np.ndarray] = {}
        for column, agent_id in enumerate(self._agent_ids):
            if inspector := (player := recording.players[agent_id]).inspector:
                self._columns[player].append(column)
                shape = len(self._agent_ids), inspector.memory_size
                self._hidden_states[player] = np.zeros(shape, np.float32)
        self.has_learned_policy = bool(self._columns)

    def add_step(self, is_stored: bool) -> dict[str, Any]:
        """Return the decisions behind `game.actions` by agent id. Call it before every step.

        Unless `is_stored`, it runs only the policies that have a hidden state to update.
        """
        game, decisions = self._game, dict[str, Any]()
        active_columns = game.list_active_columns(0)
        for player, player_columns in self._columns.items():
            assert player.inspector
            columns = [column for column in player_columns if column in active_columns]
            if not columns or not (is_stored or player.inspector.memory_size):
                continue
            hidden_states = self._hidden_states[player][columns]
            records = player.inspector.describe_decisions(
                game.observations[0, columns, : player.num_features],
                *(game.masks[0, columns], hidden_states, game.actions[0, columns]),
                self._teams[columns] if player.mirrors_sides else None,
            )
            self._hidden_states[player][columns] = hidden_states
            decisions |= zip((self._agent_ids[column] for column in columns), records, strict=True)
        return decisions
