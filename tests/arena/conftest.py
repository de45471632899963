import numpy as np
import pytest

from combatrl.envs.registry import ENV_CONFIGS
from combatrl.extend import ArrayRules, Turn, add_game

LEDGE = "test/Ledge-v0"
GOAL, FALLEN = 3, -1


class Ledge(ArrayRules):
    """Walk from position 0 or 1 to 3. A jump lands there, or falls with probability 0.25."""

    num_players = 1
    step_limit = 6
    num_draws = 1
    is_enumerable = True
    draw_thresholds = ((0.25,),)
    action_names = ("wait", "walk", "jump")
    game_features = ("position",)
    label_names = ("goal", "fallen")

    def start(self, draws):
        return (draws[:, 0] >= 0.25).astype(int)

    def play(self, state, actions, draws):
        landing = np.where(draws[:, 0] < 0.25, FALLEN, GOAL)
        state = np.where(actions[:, 0] == 2, landing, state + actions[:, 0])
        return Turn(state, ended=(state == GOAL) | (state == FALLEN))

    def observe(self, state):
        return state[:, None, None]

    def label(self, state):
        return {"goal": state == GOAL, "fallen": state == FALLEN}

    def legal(self, state):
        return state[:, None, None] >= np.array([0, 0, 1])


@pytest.fixture
def register_ledge():
    """Return a function that registers `Ledge` with the given members, and returns its env id."""

    def register(**members):
        add_game(LEDGE)(type("Variant", (Ledge,), members))
        return LEDGE

    yield register
    ENV_CONFIGS.pop(LEDGE, None)
