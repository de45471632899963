import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple, flatten
from gymnasium.vector.utils import concatenate, create_empty_array

from combatrl.games.action_layout import ActionLayout
from combatrl.policies.spaces.actions import ActionCodec, merge_action_layouts
from combatrl.policies.spaces.descriptions import build_space, describe_space
from combatrl.policies.spaces.observations import ObservationCodec
from combatrl.validation.errors import InputError

SPACES = [
    Discrete(3, start=-1),
    Box(np.float32([-np.inf, 0]), np.float32([np.inf, 2])),
    Box(-2, 6, (2, 3), np.int8),
    Box(0, 1, (), np.float64),
    MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [2, 0]]),
    MultiBinary(3),
    Dict([("z", Tuple([Discrete(2), Box(-1, 3, (2,))])), ("a", MultiBinary([2, 2]))]),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_space_survives_json_and_encodes_as_gymnasium_flattens(space):
    assert build_space(json.loads(json.dumps(describe_space(space), allow_nan=False))) == space
    space.seed(0)
    samples, codec = [space.sample() for _ in range(5)], ObservationCodec(space)
    expected = np.float32([flatten(space, sample) for sample in samples])
    stacked = concatenate(space, samples, create_empty_array(space, 5))
    np.testing.assert_array_equal(codec.encode(samples), expected)
    np.testing.assert_array_equal(codec.encode_stacked(stacked, 5), expected)
    assert len(set(codec.feature_names)) == codec.size

    actions = ActionCodec(space, ActionLayout((5,) * 6, 7))
    decoded = actions.decode(actions.encode_stacked(stacked, 5))
    np.testing.assert_allclose([flatten(space, action) for action in decoded], expected, atol=1e-6)


@pytest.mark.parametrize(
    "description",
    [
        None,
        {"type": "Graph"},
        {"type": "Discrete", "n": 0, "start": 0},
        {"type": "Box", "shape": [10**6] * 2, "dtype": "float32", "low": 0, "high": 1},
        {"type": "Box", "shape": [1], "dtype": "object", "low": 0, "high": 1},
    ],
)
def test_an_invalid_description_is_rejected(description):
    with pytest.raises(InputError, match="does not describe a space"):
        build_space(description)


def test_an_image_leads_the_row_with_its_channels_last():
    image_space = Box(0, 255, (3, 8, 9), np.uint8)
    image = image_space.sample()
    pixels = np.moveaxis(image, 0, 2).ravel()
    codec = ObservationCodec(image_space)
    assert (codec.image_shape, codec.dtype) == ((8, 9, 3), np.uint8)
    np.testing.assert_array_equal(codec.encode([image])[0], pixels)
    mixed = ObservationCodec(Dict(a=Box(-9, 9, (1,)), camera=image_space))
    np.testing.assert_allclose(mixed.encode([{"a": [-7], "camera": image}])[0], [*pixels / 255, -7])
    assert ObservationCodec(Box(0, 255, (8, 8), np.uint8)).image_shape == (8, 8, 1)
    assert ObservationCodec(Box(0, 1, (6, 7, 2), np.int8)).image_shape is None


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (Box(0, 1, (2,)), [0.5], r"shape \(2,\).*got shape \(1,\)"),
        (Box(0, 1, (2,)), None, "got None"),
        (Discrete(2), 2, "2 is outside"),
        (Discrete(2), 0.5, "0.5 is outside"),
        (Dict(a=Discrete(2)), {"b": 0}, r"observation\['a'\] is missing"),
        (Text(3), "abc", "not supported"),
    ],
)
def test_an_observation_outside_its_space_is_rejected(space, value, message):
    with pytest.raises(InputError, match=message):
        ObservationCodec(space).encode([value])


def test_continuous_actions_are_rescaled_and_clipped():
    codec = ActionCodec(Box(np.float32([0, -np.inf]), np.float32([10, np.inf])))
    actions = codec.decode(np.array([[-1, 7], [0.5, -7], [3, 0]]))
    np.testing.assert_array_equal(actions, [[0, 7], [7.5, -7], [10, 0]])


def test_values_that_a_cast_would_change_are_rejected():
    codec = ObservationCodec(Box(0, 255, (8, 8), np.uint8))
    assert codec.encode([np.full((8, 8), 7.0)]).max() == 7
    with pytest.raises(InputError, match="outside its space"):
        codec.encode([np.full((8, 8), 0.5)])
    with pytest.raises(InputError, match="each 0 or 1"):
        ActionCodec(Discrete(2)).encode_masks([[0, -np.inf]])


def test_initial_actions_are_within_a_half_bounded_box():
    codec = ActionCodec(Box(np.float32([10, -np.inf, -5]), np.float32([np.inf, 0, np.inf])))
    actions = codec.decode(np.array([[-2] * 3, [0] * 3, [2] * 3]))
    np.testing.assert_array_equal(actions, [[10, -3, -2], [11, -1, 0], [13, 0, 2]])


def test_masks_switch_off_the_unused_part_of_a_shared_layout():
    spaces = Discrete(2), MultiDiscrete([3, 2]), Box(-1, 1, (1,))
    layout = merge_action_layouts(ActionCodec(space).layout for space in spaces)
    assert layout == ActionLayout((3, 2), 1)
    assert [ActionCodec(space, layout).full_mask.tolist() for space in spaces] == [
        [1, 1, 0, 1, 0, 0],
        [1, 1, 1, 1, 1, 0],
        [1, 0, 0, 1, 0, 1],
    ]
    masks = ActionCodec(spaces[1], layout).encode_masks([([0, 1, 1], [0, 0]), None])
    assert masks.tolist() == [[0, 1, 1, 1, 1, 0], [1, 1, 1, 1, 1, 0]]
