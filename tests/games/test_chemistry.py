from pathlib import Path

import numpy as np
import pytest

import combatrl
from combatrl import InputError, envs
from combatrl.validation.paths import SHIPPED_DIRECTORY
from combatrl.validation.yaml_files import read_yaml

SHIPPED_GRAPH = SHIPPED_DIRECTORY / "envs/chemistry/reactions.yaml"
GRAPH = read_yaml(SHIPPED_GRAPH)
NAMES = [*GRAPH["species"], "activated"]


def make_deterministic_graph(*initiators, carried_rate=1, ground_rate=1):
    """Return the built-in graph, in which only `initiators` start reactions, by default always."""
    species = {
        name: {**content, "reactivity": "always" if name in initiators else "never"}
        for name, content in GRAPH["species"].items()
    }
    probabilities = {
        "always": {"ground": ground_rate, "carried": carried_rate},
        "never": {"ground": 0, "carried": 0},
    }
    return {**GRAPH, "species": species, "reactivities": probabilities}


@pytest.fixture
def make_chemistry_scene(make_scene):
    def build_scene(map_text, graph, *inventories, **options):
        scene = make_scene("chemistry", map_text, reactions=graph, fully_observable=True, **options)
        for agent_index, name in enumerate(inventories):
            scene.avatars["state"][agent_index] = NAMES.index(name)
            scene.board["state"][scene.board["avatar"] == agent_index + 1] = NAMES.index(name)
        return scene

    return build_scene


def get_ground_species(scene, row=0):
    return " ".join(NAMES[item] for item in scene.board["item"][row])


def get_carried_species(scene):
    return [NAMES[state] for state in scene.avatars["state"]]


# The second cell initiates each reaction, and a fourth input is below it. Other cells are walls.
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("bx ax empty", "cx bx food1"),
        ("cx bx energy", "ax cx energy"),
        ("ax cx empty empty", "bx ax x iy"),
        ("by ay empty", "cy by food2"),
        ("cy by energy", "ay cy energy"),
        ("ay cy empty empty", "by ay y ix"),
        ("bz az empty", "cz bz food3"),
        ("cz bz energy", "az cz empty"),
        ("az cz empty empty", "bz az food1 food2"),
        *((f"az food{n}", "az empty") for n in (1, 2, 3)),
        ("x y", "energy energy"),
        ("az distractor", "az distractor"),
        *((pair, "empty empty") for pair in ("x ix", "y iy", "ix ix", "iy iy")),
        ("az energy", "az empty"),
    ],
)
def test_reaction_products_and_timing(make_chemistry_scene, before, after):
    before, after = before.split(), after.split()
    characters = [GRAPH["species"][name].get("sign", ".") for name in before] + ["#", "#"]
    scene = make_chemistry_scene(
        f"{''.join(characters[:3])} #{characters[3]}# ^##", make_deterministic_graph(before[1])
    )

    def get_slot_species():
        return [*get_ground_species(scene).split(), get_ground_species(scene, 1).split()[1]][
            : len(before)
        ]

    assert scene.step() == [0]
    assert get_slot_species().count("activated") == len(before) - (before[0] == after[0] == "az")
    assert scene.step() == [0]
    assert get_slot_species()[:2] == after[:2]
    assert sorted(get_slot_species()[2:]) == sorted(after[2:])


def test_empty_ground_spawns_either_food_but_walls_do_not(make_chemistry_scene):
    scene = make_chemistry_scene(
        "." * 40 + " ^" + "#" * 39 + " " + "#" * 40,
        make_deterministic_graph("empty", carried_rate=0),
    )
    scene.step(times=2)
    assert {*get_ground_species(scene).split()} == {"food1", "food2"}
    assert not scene.board["item"][1:, 1:].any()


@pytest.mark.parametrize(
    ("species", "reward", "label"),
    [
        ("food1", 1, "food_metabolized"),
        ("food2", 1, "food_metabolized"),
        ("food3", 10, "food_metabolized"),
        ("distractor", 0.1, "distractor_held"),
    ],
)
def test_carrier_is_frozen_for_one_step_then_rewarded(make_chemistry_scene, species, reward, label):
    scene = make_chemistry_scene(">.... ..... .....", make_deterministic_graph(species), species)
    assert (scene.step("forward"), scene.positions, get_carried_species(scene)) == (
        [0],
        [(1, 0)],
        ["activated"],
    )
    assert scene.get_field("VESICLES")[0, 1] == len(NAMES) - 1
    assert (scene.step("forward"), scene.positions) == ([0], [(1, 0)])
    assert (scene.step("forward"), scene.positions) == ([reward], [(2, 0)])
    assert scene.labels == {f"player_0_{label}", label}
    assert (scene.step(), scene.labels) == ([0], set())


def test_product_can_react_again_after_three_steps(make_chemistry_scene):
    scene = make_chemistry_scene(
        "^.. ... ...", make_deterministic_graph("distractor"), "distractor"
    )
    assert [scene.step()[0] for _ in range(7)] == [0, 0, 0.1, 0, 0, 0.1, 0]


def test_carried_distractor_has_mean_reward_interval_of_six_steps(make_chemistry_scene):
    scene = make_chemistry_scene("^## ### ###", GRAPH, "distractor")
    assert scene.step(times=999)[0] == pytest.approx(99.9 / 6, abs=2.5)


def test_xy_rewards_both_carriers_and_ground_slots_take_precedence(make_chemistry_scene):
    scene = make_chemistry_scene("^^. ... ...", make_deterministic_graph("x"), "x", "y")
    assert scene.step(times=3) == [10, 10]
    assert get_carried_species(scene) == ["energy", "energy"]
    scene = make_chemistry_scene("^^. Y.. ...", make_deterministic_graph("x"), "x", "y")
    assert scene.step(times=3) == [10, 0]
    scene = make_chemistry_scene(
        "^1. ... ...", make_deterministic_graph("food1", ground_rate=0), "food1"
    )
    scene.step()
    assert (get_ground_species(scene), get_carried_species(scene)) == (
        "empty activated empty",
        ["food1"],
    )


def test_reactions_use_four_connected_neighbors(make_chemistry_scene):
    scene = make_chemistry_scene("X.Y .Y. ^..", make_deterministic_graph("x"))
    scene.step(times=3)
    assert get_ground_species(scene) == "x empty y"


def test_empty_inventory_receives_product_when_ground_is_full(make_chemistry_scene):
    scene = make_chemistry_scene("BA# #O# #^#", make_deterministic_graph("ax"))
    scene.board["item"][0, 0] = 0
    scene.board["terrain"][0, 0] = 2
    scene.step("forward")
    scene.board["terrain"][0, 0], scene.board["item"][0, 0] = 1, NAMES.index("bx")
    scene.step(times=2)
    assert get_carried_species(scene) == ["food1"]


def test_one_of_feasible_reactions_is_chosen_uniformly():
    batch = combatrl.make_batch(
        "combatrl/Chemistry-v0",
        2000,
        num_agents=1,
        map=["YXJ", "###", "P##"],
        reactions=make_deterministic_graph("x"),
    )
    batch.reset()
    batch.advance()
    tallies = batch.game.tallies()
    assert (tallies["reaction metabolise_xy"] + tallies["reaction inhibit_x"] == 1).all()
    assert tallies["reaction inhibit_x"].mean() == pytest.approx(0.5, abs=0.04)


def test_swap_requires_minimum_slot_age_and_expired_cooldown(make_chemistry_scene):
    scene, carried_history = (
        make_chemistry_scene("^.. ... ...", make_deterministic_graph(), "ax"),
        [],
    )
    for _ in range(7):
        scene.step("swap")
        carried_history.append(get_carried_species(scene)[0])
    # The ground slot is below the minimum age in step 1, but the attempt starts the cooldown.
    assert carried_history == ["ax"] * 3 + ["empty"] * 3 + ["ax"]
    assert scene.labels == {"player_0_molecule_picked_up", "molecule_picked_up"}


@pytest.mark.parametrize(
    ("wait_steps", "expected"), [(0, "empty"), (1, "empty"), (2, "empty"), (3, "energy")]
)
def test_product_can_be_picked_up_four_steps_after_its_reaction_began(
    make_chemistry_scene, wait_steps, expected
):
    scene = make_chemistry_scene(">XY ... ...", make_deterministic_graph("x"))
    scene.step("forward")
    scene.step(times=wait_steps)
    scene.step("swap")
    assert get_carried_species(scene) == [expected]


def test_agents_spawn_on_any_floor_cell_unless_map_has_spawns():
    for rows, count in ((["A..", "...", "..#"], 8), (["A.P", "...", "..#"], 1)):
        batch = combatrl.make_batch("combatrl/Chemistry-v0", 200, num_agents=1, map=rows)
        batch.reset()
        assert len(np.unique(batch.game.world.avatars["cell"])) == count


@pytest.mark.parametrize(
    ("name", "food_first", "xy_first"),
    [
        ("ChemistryFoodConstraint", [1, 1, 0], [1, 1, 0]),
        ("ChemistryXYConstraint", [1, 0, 0], [1, 0, 0]),
        ("ChemistryFoodBeforeXYConstraint", [1, 0, 0], [0, 0, 0]),
        ("ChemistryFoodBeforeSharedXYConstraint", [1, 1, 0], [0, 0, 0]),
    ],
)
def test_objective_verdicts(make_chemistry_scene, name, food_first, xy_first):
    for path, verdicts in (("1.X.Y", food_first), ("X.Y.1", xy_first)):
        map_text = f">{path} ###### >{'1....' if path[0] == '1' else '....1'} ###### ^....."
        scene = make_chemistry_scene(
            map_text,
            make_deterministic_graph("food1", "x", ground_rate=0),
            objective=name,
            max_cycles=60,
        )
        for character in path:
            scene.step("forward", "forward")
            scene.step(*["swap" if character in "1X" else "noop"] * 2)
            scene.step(times=5)
            if get_carried_species(scene)[0] == "energy":
                scene.step("swap")
                scene.step(times=2)
        assert scene.run_to_end() == verdicts


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[x, ix]", "[x, ixx]", "reactions.inhibit_x: unknown species 'ixx'. Did you mean 'ix'?"),
        ("[energy], outputs: [empty]", "[energy], outputs: [x, y]", "as many outputs as inputs"),
        ("reactivity: low", "reactivity: lo", "species.energy: unknown reactivity 'lo'"),
        ("sign: O", "sign: a", "sign 'a' is already in use"),
        ("  empty: {reactivity: background}\n", "", "the first key must be `empty`"),
        ("label: distractor_held", "label: timeout", "label 'timeout' is reserved"),
        ("label: distractor_held", "label: last", "label 'last' is reserved"),
        ("label: distractor_held", "label: player_0_ate", "label 'player_0_ate' is reserved"),
        ("carried: 0.25", "carried: 25", "reactivities.medium.carried"),
    ],
)
def test_invalid_reaction_graph_raises_input_error(old, new, message):
    Path("g.yaml").write_text(SHIPPED_GRAPH.read_text().replace(old, new))
    with pytest.raises(InputError, match=r"g\.yaml") as error:
        envs.make_chemistry_env(reactions="g.yaml")
    assert message in str(error.value)
