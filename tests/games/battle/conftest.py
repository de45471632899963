import numpy as np
import pytest

from combatrl.envs import BattleConfig

SOLDIER = {"max_hp": 30, "speed": 1, "range": 5, "damage": 10, "cooldown_ticks": 1}


class Episode:
    """One tick of 1 s per step, in a 20 x 10 arena. A unit is `(x, y)` or `(x, y, stats)`."""

    def __init__(self, team0, team1, seats=None, env_config=None, **scenario):
        unit_types, teams = {}, {}
        for key, units in {"team0": team0, "team1": team1}.items():
            names = [f"{key}_type_{index}" for index in range(len(units))]
            for name, unit in zip(names, units, strict=True):
                unit_types[name] = SOLDIER | dict(*unit[2:])
            teams[key] = {"units": names, "spawn_areas": [{"x": x, "y": y} for x, y, *_ in units]}
        settings = {"scenario_id": "test", "tick_rate_hz": 1, "max_ticks": 60}
        settings |= {"arena_width": 20, "arena_height": 10, "unit_types": unit_types}
        self.config = BattleConfig.load(
            {
                "env_id": "combatrl/Battle-v0",
                "scenario": settings | teams | scenario,
                "decision_interval_ticks": 1,
                "length_scale": 20,
                "hp_scale": 100,
                "seats": {"*": "learner"} | (seats or {}),
                **(env_config or {}),
            }
        )
        self.batch = self.config.create_arena(1, 0, autoreset=False)
        self.batch.reset()
        self.game, self.units = self.batch.game, self.batch.game.units[0]
        self.record = self.game.episode_records[0]

    def step(self, *action_names, count=1):
        """The learners after those in `action_names` do NO_OP."""
        actions = np.zeros_like(self.batch.actions)
        actions[0, : len(action_names)] = list(map(self.game.action_names.index, action_names))
        for _ in range(count):
            self.batch.step(actions)
        return self

    def get_values(self, field):
        return self.units[field].tolist()

    def get_features(self, column, prefix):
        pairs = zip(self.game.feature_names, self.batch.observations[0, column], strict=False)
        return {
            name.removeprefix(f"{prefix}_"): round(float(value), 4)
            for name, value in pairs
            if name.startswith(f"{prefix}_")
        }

    def list_legal_targets(self, column):
        pairs = zip(self.game.action_names[9:], self.batch.masks[0, column, 9:], strict=True)
        return [name for name, is_legal in pairs if is_legal]

    def get_labels(self, agent_id):
        self.game.label(self.batch.max_steps)
        labels = self.game.get_true_labels(0)
        return {name.removeprefix(f"{agent_id}_") for name in labels if name.startswith(agent_id)}

    def get_components(self, column):
        pairs = zip(self.game.default_weights, self.game.components[0, column], strict=True)
        return {name: float(value) for name, value in pairs}


@pytest.fixture
def make_episode():
    return Episode
