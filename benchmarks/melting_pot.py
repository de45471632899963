"""Times Melting Pot with random actions: melting_pot.py SECONDS SUBSTRATE PLAYERS

Runs in Melting Pot's own environment, which holds its unpacked source archive.
"""

import json
import sys
import types
from pathlib import Path

import numpy as np
from measuring import measure_steps_per_second

STEPS = 100


def main(seconds: str, name: str, players: str) -> None:
    # Its top-level module imports TensorFlow, for bots that no substrate needs.
    package = sys.modules["meltingpot"] = types.ModuleType("meltingpot")
    package.__path__ = [str(Path(sys.prefix, "source", "meltingpot"))]
    from meltingpot import substrate

    roles = substrate.get_config(name).default_player_roles[:1] * int(players)
    env = substrate.build(name, roles=roles)
    actions = np.random.default_rng(0).integers(
        0, env.action_spec()[0].num_values, (STEPS, len(roles))
    )
    env.reset()

    def run_steps() -> int:
        for row in actions:
            if env.step(row).last():
                env.reset()
        return actions.size

    print(json.dumps({players: measure_steps_per_second(run_steps, float(seconds))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
