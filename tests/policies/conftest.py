from copy import deepcopy

import gymnasium
import pytest


@pytest.fixture
def create_env_factory():
    """Return an env class with the given spaces, whose observations are random."""

    def create(observation_space, action_space):
        class SampledEnv(gymnasium.Env):
            def __init__(self):
                self.observation_space, self.action_space = (
                    deepcopy(observation_space),
                    action_space,
                )

            def reset(self, *, seed=None, options=None):
                self.observation_space.seed(seed)
                return self.observation_space.sample(), {}

            def step(self, action):
                return self.observation_space.sample(), 0.0, False, False, {}

        return SampledEnv

    return create
