"""Labels for formulas such as `F {p}_in_left_gap` and `G !corner_bare`."""

from combatrl.extend import add_label


@add_label("combatrl/Pursuit-v0", per_agent=True)
def in_left_gap(state):
    return (state["row"] == 4) & (state["column"] == 2)


@add_label("combatrl/Harvest-v0")
def corner_bare(state):
    return ~state["apples"][:, 1:4, 1:4].any((1, 2))


@add_label("combatrl/Combat-v0", per_agent=True)
def in_center(state):
    return state["alive"] & (abs(state["x"] - 50) < 10) & (abs(state["y"] - 30) < 10)
