import numpy as np
import pytest

import combatrl
from combatrl import envs

GAMES = {
    "coins": "Coins",
    "harvest": "Harvest",
    "territory": "Territory",
    "chemistry": "Chemistry",
    "gift_refinements": "GiftRefinements",
}
VIEWS = {
    "global": {"fully_observable": True},
    "local": {"fully_observable": False},
    "focal": {"fully_observable": True, "egocentric": True},
}


def run_random_steps(env, steps=60):
    """Return the observations and infos after `steps` seeded random steps."""
    rng = np.random.default_rng(0)
    observations, infos = env.reset(seed=5)
    for _ in range(steps):
        actions = {agent: rng.integers(env.action_space(agent).n) for agent in env.agents}
        observations, *_, infos = env.step(actions)
    return observations, infos


def crop_window(grid, info, forward_range, backward_range, lateral_range, wraps):
    (x, y), radius = info["position"], max(forward_range, backward_range, lateral_range)
    padded = np.pad(grid, radius, "wrap" if wraps else "constant")
    square = padded[y : y + 2 * radius + 1, x : x + 2 * radius + 1]
    rotated = np.rot90(square, "NESW".index(info["facing"]))
    return rotated[
        radius - forward_range : radius + backward_range + 1,
        radius - lateral_range : radius + lateral_range + 1,
    ]


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("view", ["local", "focal"])
def test_view_equals_cropped_and_rotated_map(game, view):
    make_env = getattr(envs, f"make_{game}_env")
    for steps in (20, 33, 60):
        global_view, infos = run_random_steps(make_env(**VIEWS["global"]), steps)
        for agent, fields in run_random_steps(make_env(**VIEWS[view]), steps)[0].items():
            assert "SELF" not in fields
            extent = (
                (9, 1, 5) if view == "local" else (max(global_view[agent]["SELF"].shape) - 1,) * 3
            )
            for name, actual in fields.items():
                expected = global_view[agent][name]
                if actual.ndim == 2:
                    expected = crop_window(
                        expected, infos[agent], *extent, wraps=game == "territory"
                    )
                np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("view", VIEWS)
def test_vectors_and_planes_encode_the_fields(game, view):
    make_env = getattr(envs, f"make_{game}_env")
    base_env = make_env(**VIEWS[view])
    space, fields = (
        base_env.observation_space("player_1"),
        run_random_steps(base_env)[0]["player_1"],
    )
    vector = run_random_steps(make_env(flatten_observations=True, **VIEWS[view]))[0]["player_1"]
    scaled = [(fields[name] / space[name].high).ravel() for name in sorted(fields)]
    np.testing.assert_allclose(vector, np.concatenate(scaled), 1e-6)

    adapter = envs.NativePlanesObservationWrapper(make_env(**VIEWS[view]))
    planes = run_random_steps(adapter)[0]["player_1"]
    parsed_names = [name.rpartition("_") for name in adapter.channel_names()]
    np.testing.assert_array_equal(
        planes, np.dstack([fields[name] == int(value) for name, _, value in parsed_names])
    )
    assert planes.sum() == sum((grid > 0).sum() for grid in fields.values() if grid.ndim == 2)


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("observation", ["vector", "planes", "rgb"])
def test_registered_env_observations_equal_adapter_observations(game, observation):
    adapter = {
        "vector": envs.NativeObjectObservationWrapper,
        "planes": envs.NativePlanesObservationWrapper,
        "rgb": envs.NativeRGBObservationWrapper,
    }[observation]
    view = {"fully_observable": observation != "rgb"}
    expected = run_random_steps(adapter(getattr(envs, f"make_{game}_env")(**view)))[0][
        "player_1"
    ].ravel()
    env = combatrl.make_parallel(f"combatrl/{GAMES[game]}-v0", observation=observation, **view)
    actual = run_random_steps(env)[0]["player_1"]
    assert len(actual) == len(env.arena.feature_names)
    np.testing.assert_allclose(actual[: len(expected)], expected, atol=0.51 / 255)


def test_global_image_highlights_observer_cell():
    batch = combatrl.make_batch("combatrl/Coins-v0", 1, observation="rgb", rgb_resize=136)
    images = batch.reset()[0][0, :, :-1].reshape(2, 17, 8, 17, 8, 3).astype(int)
    difference = images - batch.game.draw(0).reshape(17, 8, 17, 8, 3)
    assert difference.min() == 0
    for agent_index in range(2):
        np.testing.assert_array_equal(
            difference[agent_index].any((1, 3, 4)),
            batch.game.get_board(0)["avatar"] == agent_index + 1,
        )


def test_uint8_observations_end_with_scalars_and_monitor_features():
    batch = combatrl.make_batch(
        "combatrl/Harvest-v0",
        1,
        num_agents=1,
        observation="planes",
        objective="G !zapped",
        max_steps_per_episode=4,
    )
    names = batch.feature_names
    assert (names[-5], names[-1]) == ("READY_TO_SHOOT", "time_left")
    assert batch.reset()[0][0, 0, -5:].tolist() == [255, 255, 0, 0, 255]
    batch.step([7])
    ready, *monitor, time_left = batch.step([0]).observations[0, 0, -5:].tolist()
    assert (ready, monitor[0], sorted(monitor), time_left) == (128, 0, [0, 0, 255], 128)


@pytest.mark.parametrize(
    ("game", "substrate", "global_size", "local_size", "image_shape"),
    [
        ("coins", None, 1735, 606, (34, 34)),
        ("harvest", None, 2593, 606, (36, 48)),
        ("territory", "territory__rooms", 3970, 969, (42, 42)),
        ("territory", "territory__inside_out", 4762, 969, (46, 46)),
        ("territory", "territory__open", 8074, 969, (46, 78)),
    ],
)
def test_observation_shapes(game, substrate, global_size, local_size, image_shape):
    def get_shape(**options):
        env = getattr(envs, f"make_{game}_env")(substrate, **options)
        return env.reset()[0]["player_0"].shape

    assert get_shape(flatten_observations=True) == (global_size,)
    assert get_shape(flatten_observations=True, fully_observable=False) == (local_size,)
    assert get_shape(render_mode="rgb_array") == (*image_shape, 3)
    assert get_shape(render_mode="rgb_array", fully_observable=False) == (22, 22, 3)


@pytest.mark.parametrize("size", [(168, 168), (42, 42), (24, 56), (1, 7)])
def test_resized_image_is_average_pooled_frame(size):
    env = envs.make_territory_env(render_mode="rgb_array", rgb_resize=size)
    image = run_random_steps(env)[0]["player_2"]
    blocks = env.state().reshape(size[0], -1, size[1], 168 // size[1], 3)
    np.testing.assert_allclose(image, blocks.mean((1, 3)) / 255, 1e-6)
    np.testing.assert_array_equal(env.render(), env.state())


def test_observer_faces_up_in_egocentric_image(make_scene):
    options = {"render_mode": "rgb_array", "fully_observable": False, "rgb_resize": 88}
    scene, tiles, others = make_scene("harvest", "... .^. .^.", **options), [], []
    for _ in range(4):
        scene.step("turn_right")
        tiles.append(scene.observations["player_0"][72:80, 40:48])
        others.append(scene.observations["player_1"][64:72, 40:48])
    for turns, (own_tile, from_behind) in enumerate(zip(tiles, others, strict=True), 1):
        np.testing.assert_array_equal(own_tile, tiles[-1])
        np.testing.assert_array_equal(from_behind, np.rot90(own_tile, -turns))
    assert not scene.observations["player_0"][:64].any()


def test_resource_states_render_distinct_tiles(make_scene):
    scene = make_scene("territory", "RRRRRRRRRRR ^^......... ...........")
    states = [
        (item, *owned) for item in (1, 2) for owned in [(0, 0), (1, 1), (1, 2), (2, 1), (2, 2)]
    ]
    for field, values in zip(
        ("item", "owner", "claim"), np.transpose([*states, (3, 0, 0)]), strict=True
    ):
        scene.board[field][0] = values
    assert len({tile.tobytes() for tile in np.hsplit(scene.env.state()[:8], 11)}) == 11
