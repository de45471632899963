"""A bot of your own. With `--plugin plugin.py`, its name works wherever a bot's does."""

import numpy as np

from combatrl.extend import add_policy

MOVE_UP, MOVE_DOWN, MOVE_LEFT, MOVE_RIGHT, ATTACK = 1, 2, 3, 4, 9


@add_policy("combatrl/Combat-v0")
def charger(observations):
    """Walk to the nearest enemy, and attack it. Each feature is an array with one value per env."""
    offset_x, offset_y = observations["enemy1_rel_x"], observations["enemy1_rel_y"]
    horizontal_move = np.where(offset_x > 0, MOVE_RIGHT, MOVE_LEFT)
    vertical_move = np.where(offset_y > 0, MOVE_DOWN, MOVE_UP)
    move = np.where(abs(offset_x) > abs(offset_y), horizontal_move, vertical_move)
    return np.where(observations["enemy1_in_attack_range"] == 1, ATTACK, move)
