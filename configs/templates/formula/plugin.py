"""A label of your own. With `--plugin plugin.py`, formulas can use its name."""

from combatrl.extend import add_label


@add_label("combatrl/OfficeWorld-v0")
def kitchen(state):
    """Whether the agent is in the top right room. `x` and `y` have the shape [envs, agents]."""
    return (state["x"][:, 0] >= 9) & (state["y"][:, 0] >= 6)
