import numpy as np
import pytest

from combatrl import envs

ARROWS = "^>v<"


class GridScene:
    """A gridworld whose map marks agents with arrows, indexed in row-major order."""

    def __init__(self, game, map_text, objective=None, seed=0, **options):
        rows = map_text.split()
        players = [
            (x, y, ARROWS.index(character))
            for y, row in enumerate(rows)
            for x, character in enumerate(row)
            if character in ARROWS
        ]
        rows = [row.translate(str.maketrans(ARROWS, "PPPP")) for row in rows]
        make_env = getattr(envs, f"make_{game}_env")
        self.env = self.base_env = make_env(map=rows, num_agents=len(players), **options)
        if objective:
            self.env = getattr(envs, objective)(self.base_env)
        self.env.reset(seed=seed)
        self.game = self.base_env.unwrapped.game
        self.board, self.avatars = self.game.get_board(0), self.game.world.avatars[0]
        for field in ("avatar", "facing", "state"):
            self.board[field] = 0
        for agent_index, (x, y, facing) in enumerate(players):
            self.avatars["cell"][agent_index] = y * (len(rows[0]) + 1) + x
            self.avatars["facing"][agent_index] = facing
            for field, value in (("avatar", agent_index + 1), ("facing", facing + 1)):
                self.board[field][y, x] = value
            self.board["state"][y, x] = self.avatars["state"][agent_index]

    def step(self, *names, times=1):
        """Apply the named actions, in agent order, `times` times. Return the summed rewards."""
        actions = {
            f"player_{agent_index}": self.game.action_names.index(name)
            for agent_index, name in enumerate(names)
        }
        total = np.zeros(len(self.avatars))
        for _ in range(times):
            self.observations, rewards, *self.flags, self.infos = self.env.step(actions)
            total += list(rewards.values())
        return total.tolist()

    def run_to_end(self):
        while self.env.agents:
            rewards = self.step()
        return rewards

    @property
    def positions(self):
        return [info["position"] for info in self.infos.values()]

    @property
    def labels(self):
        return self.base_env.unwrapped.get_true_labels()

    def get_field(self, field, agent_index=0):
        return self.observations[f"player_{agent_index}"][field]

    def format_field(self, field, agent_index=0):
        """Format an observed field as space-separated rows of digits, with dots for 0."""
        return " ".join(
            "".join(str(value or ".") for value in row)
            for row in self.get_field(field, agent_index)
        )


@pytest.fixture(scope="session")
def make_scene():
    return GridScene
