import numpy as np
import pytest

from combatrl.algorithms.q_learning.tabular.settings import TabularQSettings
from combatrl.algorithms.q_learning.tabular.trainer import TabularTrainer, create_table
from combatrl.envs.registry import load_env_config


@pytest.mark.parametrize(("gamma", "expected"), [(0.5, "jump"), (0.95, "walk")])
def test_table_learns_an_enumerable_game_under_its_masks(register_ledge, gamma, expected):
    """From position 1, a jump is worth 0.75, and two steps are worth `gamma`."""
    config = load_env_config(register_ledge(), {"objective": "F goal"})
    settings = TabularQSettings(gamma=gamma, counterfactual=True)
    settings.check_env(config)
    table, arena = create_table(config, settings), config.create_arena(64, autoreset=False)
    TabularTrainer(arena, table, settings).train_steps(300, 0, np.random.default_rng(0))
    observations, masks = (array[:, 0] for array in arena.reset())
    actions = table.create_actor(0).select_actions(observations, masks, None)
    names = np.take(arena.game.action_names, actions).tolist()
    assert {*zip(observations[:, 0].tolist(), names, strict=True)} == {(0, "walk"), (1, expected)}
