"""Battle: the combat rules, with unit types, healing, terrain, sight and a choice of target."""
