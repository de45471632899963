import pytest


@pytest.mark.parametrize("game", ["harvest", "gift_refinements"])
@pytest.mark.parametrize(
    ("arrow", "ends"),
    [
        ("^", [(1, 0), (1, 2), (0, 1), (2, 1)]),
        (">", [(2, 1), (0, 1), (1, 0), (1, 2)]),
        ("v", [(1, 2), (1, 0), (2, 1), (0, 1)]),
        ("<", [(0, 1), (2, 1), (1, 2), (1, 0)]),
    ],
)
def test_moves_are_relative_to_facing_and_preserve_it(make_scene, game, arrow, ends):
    for action, end in zip(("forward", "backward", "step_left", "step_right"), ends, strict=True):
        scene = make_scene(game, f"... .{arrow}. ...")
        scene.step(action)
        assert scene.positions == [end]
        assert scene.infos["player_0"]["facing"] == "NESW"["^>v<".index(arrow)]


def test_turn_actions_rotate_facing(make_scene):
    scene, facings = make_scene("harvest", "... .^. ..."), []
    for action in ("turn_left", "turn_left", "turn_right", "turn_right", "turn_right"):
        scene.step(action)
        facings.append(scene.infos["player_0"]["facing"])
    assert facings == ["W", "S", "W", "N", "E"]


@pytest.mark.parametrize("game", ["harvest", "gift_refinements"])
def test_walls_edges_and_avatars_block_moves(make_scene, game):
    scene = make_scene(game, "^.>. >#.. ><..")
    scene.step(*["forward"] * 5)
    assert scene.positions == [(0, 0), (3, 0), (0, 1), (0, 2), (1, 2)]


def test_simultaneous_move_fails_into_contested_or_vacated_cell(make_scene):
    scene = make_scene("harvest", ">.<. >>.. ..^.")
    scene.step("forward", "forward", "forward", "forward")
    assert scene.positions == [(0, 0), (2, 0), (0, 1), (2, 1), (2, 2)]
    scene = make_scene("harvest", ".v. >.< ...")
    scene.step("forward", "forward", "forward")
    assert scene.positions == [(1, 0), (0, 1), (2, 1)]


def test_sequential_moves_use_random_order(make_scene):
    outcomes = set()
    for seed in range(24):
        scene = make_scene("gift_refinements", ">.< >>. ...", seed=seed)
        scene.step(*["forward"] * 4)
        outcomes.add(tuple(x for x, _ in scene.positions))
    assert outcomes == {(1, 2, 0, 2), (1, 2, 1, 2), (0, 1, 0, 2), (0, 1, 1, 2)}


def test_torus_wraps_moves_and_beams(make_scene):
    scene = make_scene("territory", "<... .... .... R...", torus=True)
    scene.step("turn_right")
    assert scene.format_field("RESOURCE_OWNERS") == ".... .... .... 1..."
    scene.step("step_left")
    assert scene.positions == [(3, 0)]


@pytest.mark.parametrize("action", [8, -1, 10**30])
def test_out_of_range_action_is_no_op(make_scene, action):
    scene = make_scene("harvest", "... .^. ...")
    *_, infos = scene.env.step({"player_0": action})
    assert (infos["player_0"]["position"], infos["player_0"]["facing"]) == ((1, 1), "N")
