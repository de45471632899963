"""Balance studies of Battle: win matrices over teams, and sweeps of a scenario key."""
