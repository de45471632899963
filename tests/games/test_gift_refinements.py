import pytest


@pytest.fixture
def make_gift_scene(make_scene):
    def build_scene(map_text, *inventories, **options):
        options = {"fully_observable": True, "regrow_rate": 0, **options}
        scene = make_scene("gift_refinements", map_text, **options)
        for agent_index, inventory in enumerate(inventories):
            scene.game.world.scalars[0, agent_index, :3] = inventory
        return scene

    return build_scene


def get_inventories(scene):
    return [info["gift_refinements.inventory"] for info in scene.infos.values()]


@pytest.mark.parametrize(
    ("before", "after", "is_refined"),
    [
        ([[2, 0, 0], [0, 0, 0]], [[1, 0, 0], [0, 5, 0]], True),
        ([[2, 1, 0], [1, 1, 1]], [[2, 0, 0], [1, 1, 6]], True),
        ([[2, 1, 3], [0, 0, 0]], [[2, 1, 2], [0, 0, 1]], False),
        ([[1, 0, 0], [0, 12, 0]], [[0, 0, 0], [0, 15, 0]], True),
        ([[1, 0, 0], [0, 15, 0]], [[0, 0, 0], [0, 15, 0]], False),
        ([[0, 0, 0], [1, 0, 0]], [[0, 0, 0], [1, 0, 0]], False),
    ],
)
def test_gift_multiplies_highest_token_up_to_cap(make_gift_scene, before, after, is_refined):
    scene = make_gift_scene(">^. ... ...", *before)
    assert scene.step("gift") == [0, 0]
    assert get_inventories(scene) == after
    assert scene.get_field("INVENTORY", 1).tolist() == after[1]
    assert ("player_1_refined_gift_received" in scene.labels) == is_refined


def test_beam_is_five_cells_long_and_stops_at_walls_and_players(make_gift_scene):
    scene = make_gift_scene(">T....^ >.#^... >.^^...", *[[1, 0, 0]] * 7)
    scene.board["item"][0, 1] = 1
    scene.step("gift", "noop", "gift", "noop", "gift")
    assert scene.format_field("BEAMS") == ".11111. .1..... .11...."
    assert [sum(inventory) for inventory in get_inventories(scene)] == [1, 1, 1, 1, 0, 6, 1]


def test_phase_order_is_consume_move_fire(make_gift_scene):
    scene = make_gift_scene(">.. .^. ...", [1, 0, 0], [2, 0, 1])
    scene.step("noop", "forward")
    assert scene.step("gift", "consume") == [0, 3]
    assert get_inventories(scene) == [[0, 0, 0], [0, 5, 0]]
    scene = make_gift_scene(">.. .^. ...", [1, 0, 0])
    scene.step("gift", "forward")
    assert scene.step("consume", "consume") == [0, 5]
    assert scene.labels == {"player_1_tokens_consumed", "tokens_consumed"}


def test_cooldown_controls_readiness_and_firing(make_gift_scene):
    scene, readiness = make_gift_scene(">^. ... ...", [9, 0, 0]), []
    for action in ("gift", "gift", "gift", "gift", "noop", "noop", "noop"):
        scene.step(action)
        readiness.append(3 * scene.get_field("READY_TO_SHOOT"))
    assert readiness == pytest.approx([0, 1, 2, 0, 1, 2, 3])
    assert get_inventories(scene)[0] == [7, 0, 0]


def test_tokens_grow_on_free_sites_and_are_lost_at_cap(make_gift_scene):
    scene = make_gift_scene(">TT >TT ...", [0, 0, 0], [15, 0, 0], regrow_rate=1)
    assert scene.step("forward", "forward") == [0, 0]
    scene.step()
    assert scene.format_field("TOKENS") == "..1 ..1 ..."
    assert get_inventories(scene) == [[1, 0, 0], [15, 0, 0]]


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [("GiftConsumeConstraint", [0, 1, 1]), ("GiftBeforeConsumeConstraint", [0, 1, 0])],
)
def test_objective_verdicts(make_gift_scene, name, verdicts):
    scene = make_gift_scene(
        ">>^ ... ...", [1, 0, 0], [0, 0, 0], [1, 0, 0], objective=name, max_cycles=9
    )
    scene.step("gift", "noop", "consume")
    scene.step("consume", "gift")
    scene.step("consume", "consume", "consume")
    assert scene.run_to_end() == verdicts
