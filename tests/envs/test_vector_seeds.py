import gymnasium
import numpy as np
import pytest

from combatrl import InputError


@pytest.fixture
def env():
    env = gymnasium.make_vec("combatrl/Combat-v0", 3)
    env.reset(seed=10)
    return env


def test_a_seed_of_none_continues_that_sub_env(env):
    next_seed = env.reset()[1]["seed"][1]
    env.reset(seed=10)
    assert env.reset(seed=[1, None, 3])[1]["seed"].tolist() == [1, next_seed, 3]
    env.reset(seed=10)
    options = {"reset_mask": np.array([False, True, True])}
    assert env.reset(seed=[1, None, 3], options=options)[1]["seed"].tolist() == [10, next_seed, 3]
    env.reset(seed=10)
    assert env.reset(seed=[None] * 3)[1]["seed"][1] == next_seed


@pytest.mark.parametrize("seed", [[1, None], [1, None, -3], [1, None, 0.5]])
@pytest.mark.parametrize("options", [None, {"reset_mask": np.ones(3, bool)}])
def test_invalid_seed_list(env, seed, options):
    with pytest.raises(InputError, match="seed"):
        env.reset(seed=seed, options=options)
