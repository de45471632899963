"""An ordinary Gymnasium env. Edit it, or replace it with your own."""

import gymnasium
import numpy as np

MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


class ReachGoal(gymnasium.Env):
    """Walk to a random goal on a grid. The goal pays 1, and any other step costs `step_cost`."""

    def __init__(self, size=7, step_cost=0.02):
        self.size, self.step_cost = size, step_cost
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))
        self.observation_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cells = self.np_random.choice(self.size**2, 2, replace=False)
        self.position, self.goal = np.transpose(np.divmod(cells, self.size))
        return self.get_observation(), {}

    def step(self, action):
        self.position = (self.position + MOVES[action]).clip(0, self.size - 1)
        terminated = bool((self.position == self.goal).all())
        reward = 1.0 if terminated else -self.step_cost
        return self.get_observation(), reward, terminated, False, {}

    def get_observation(self):
        """Return the goal's offset from the agent, as a fraction of the grid's size."""
        return ((self.goal - self.position) / self.size).astype(np.float32)
