"""`Policy.act` and exported models on an external env's own observations and actions."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from combatrl import InputError
from combatrl.envs.registry import load_user_config
from combatrl.policies.onnx_export import export_onnx

VECTOR, IMAGE = Box(-3, 3, (4,)), Box(0, 255, (3, 8, 10), np.uint8)
CONVOLUTION = {"conv_filters": [[4, 3, 2]]}


def flatten_action(action):
    return np.hstack(list(action.values()) if isinstance(action, dict) else [action]).ravel()


@pytest.mark.parametrize(
    ("observation_space", "action_space", "model_config"),
    [
        (Discrete(5, start=2), Discrete(3, start=-1), {}),
        (IMAGE, MultiDiscrete([2, 3], start=[1, 0]), CONVOLUTION),
        (Tuple([MultiDiscrete([2, 3]), MultiBinary(3)]), Box(np.float32([0, -5]), 10), {}),
        (Dict(a=VECTOR, z=IMAGE), Dict(fire=Discrete(2), turn=Box(-1, 0, (2,))), CONVOLUTION),
    ],
)
def test_a_policy_and_its_model_act_as_in_an_arena(
    create_external_policy,
    create_env_factory,
    open_model,
    observation_space,
    action_space,
    model_config,
):
    factory = create_env_factory(observation_space, action_space)
    policy = create_external_policy(factory, model_config=model_config, num_workers=0)
    config = load_user_config(factory, {"num_workers": 0})
    arena, model = config.create_arena(1), open_model(export_onnx(policy))
    observations, actions = [], []
    for seed in range(8):
        rows, masks = (array[:, 0] for array in arena.reset(seed))
        rows = policy.network.select_actions(rows, masks, None)
        expected = flatten_action(config.description.action_codecs[0].decode(rows)[0])
        observations.append(observation := factory().reset(seed=seed)[0])
        actions.append(action := policy.act(observation))
        assert action in action_space
        assert policy.act(observation, rng=np.random.default_rng(seed)) in action_space
        assert flatten_action(action) == pytest.approx(expected, abs=1e-4)
        assert flatten_action(model(observation)) == pytest.approx(expected, abs=1e-4)
    assert len({flatten_action(action).tobytes() for action in actions}) > 1

    stacked = concatenate(observation_space, observations, create_empty_array(observation_space, 8))
    for batch in (observations, stacked):
        actual = iterate(batch_space(action_space, 8), policy.act(batch))
        np.testing.assert_allclose(
            list(map(flatten_action, actual)), list(map(flatten_action, actions)), atol=1e-4
        )


def test_masks_come_from_the_observation_the_info_or_an_array(
    create_external_policy, create_env_factory, open_model
):
    space = Dict(observation=VECTOR, action_mask=MultiBinary(3))
    policy = create_external_policy(create_env_factory(space, Discrete(3)), num_workers=0)
    model = open_model(export_onnx(policy))
    observations = [
        {"observation": np.zeros(4), "action_mask": row} for row in np.eye(3, dtype=int)
    ]
    assert [*map(policy.act, observations)] == [*map(model, observations)] == [0, 1, 2]
    assert policy.act(observations).tolist() == [0, 1, 2]

    factory = create_env_factory(VECTOR, MultiDiscrete([2, 3]))
    policy = create_external_policy(factory, num_workers=0)
    masks = np.int8([0, 1]), np.int8([0, 0, 1])
    for argument in (masks, np.hstack(masks), {"action_mask": masks}):
        assert policy.act(np.zeros(4), argument).tolist() == [1, 2]
        assert policy.probabilities(np.zeros(4), argument).tolist() == [0, 1, 0, 0, 1]
    assert open_model(export_onnx(policy))(np.zeros(4), np.hstack(masks)).tolist() == [1, 2]
    for observation, mask, message in [
        (np.zeros(5), None, r"shape \(4,\)"),
        (np.full(4, np.nan), None, "NaN"),
        (np.zeros(4), [1, 1], "must have 5 values"),
        (np.zeros((2, 4)), np.ones((3, 5)), "each of the 2 observations"),
    ]:
        with pytest.raises(InputError, match=message):
            policy.act(observation, mask)
