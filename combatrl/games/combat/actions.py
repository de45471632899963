"""The ten actions, and the direction vectors of the eight moves."""

import numpy as np

ACTION_NAMES = (
    "NO_OP",
    "MOVE_UP",
    "MOVE_DOWN",
    "MOVE_LEFT",
    "MOVE_RIGHT",
    "MOVE_UP_LEFT",
    "MOVE_UP_RIGHT",
    "MOVE_DOWN_LEFT",
    "MOVE_DOWN_RIGHT",
    "ATTACK_NEAREST",
)
NUM_ACTIONS = len(ACTION_NAMES)
NO_OP, ATTACK = 0, 9

_DIAGONAL = 1 / np.sqrt(2.0)
#: Unit vector of each action. y grows downwards.
HEADINGS = np.array(
    [
        (0, 0),
        (0, -1),
        (0, 1),
        (-1, 0),
        (1, 0),
        (-_DIAGONAL, -_DIAGONAL),
        (_DIAGONAL, -_DIAGONAL),
        (-_DIAGONAL, _DIAGONAL),
        (_DIAGONAL, _DIAGONAL),
        (0, 0),
    ]
)
#: The action for a direction, indexed by [sign of y + 1, sign of x + 1].
MOVE_BY_SIGNS = np.array([[5, 1, 6], [3, NO_OP, 4], [7, 2, 8]])
#: Each action with left and right exchanged.
MIRRORED_ACTIONS = (0, 1, 2, 4, 3, 6, 5, 8, 7, 9)
