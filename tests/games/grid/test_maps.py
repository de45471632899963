from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import combatrl
from combatrl import InputError, envs
from combatrl.envs.config.temporal import ChemistryConfig
from combatrl.envs.registry import load_env_config

HARVEST = "combatrl/Harvest-v0"
ROWS = ["#####", "#PAP#", "#####"]


@pytest.mark.parametrize(
    "content",
    [
        b"#####\n#PAP#\n#####",
        b"\xef\xbb\xbf#####\r\n#PAP#\r\n#####\r\n\r\n",
        b"\n  #####  \r  #pap#\t\r  #####\r",
    ],
)
def test_map_parsing_accepts_bom_line_endings_and_whitespace(content):
    Path("maps").mkdir()
    Path("maps/ma carte é.txt").write_bytes(content)
    Path("maps/env.yaml").write_text(
        f"env_id: {HARVEST}\nnum_agents: 2\nmap: ma carte é.txt\n", "utf-8"
    )
    stored = load_env_config(HARVEST, {"env_file": "maps/env.yaml"}).to_dict()
    assert stored["map"] == ROWS
    assert load_env_config(HARVEST, stored).rows == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"#####\n\n#PXP#\n#####", r"m.txt: line 3: unknown cell 'X' in column 3. Choices: # wall"),
        (b"#####\n#P P#\n#####", "line 2: unknown cell ' ' in column 3"),
        (b"#####\n#PP#\n#####", "line 2: has 4 cells, but the first row has 5"),
        ("###\n#P#".encode("utf-16"), "line 1: .* not UTF-8"),
        (b"", "at least 3 rows"),
        (b"P" * 257, "line 1: a map has at most 256"),
        (b"PPP\n" * 300, "line 257: a map has at most 256"),
        (b"###\nPQQ\n###", "2 agents need as many spawn cells, but the map guarantees 1"),
    ],
)
def test_malformed_map_error_includes_line_number(content, message):
    Path("m.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        envs.make_harvest_env(map=Path("m.txt"), num_agents=2)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Harvest", {"substrate_name": "commons_harvest__opne"}, "mean 'commons_harvest__open'"),
        ("Harvest", {"substrate_name": "open", "map": ROWS}, "Give one of the two"),
        ("Harvest", {"substrate_name": "partnership", "map": ROWS}, "Give one of the two"),
        ("Coins", {"map": "corridor"}, "Did you mean 'corridor.txt'"),
        ("Harvest", {"map": "opne.txt"}, "Did you mean 'open.txt'"),
        ("Harvest", {"map": [None]}, "put each row in quotes"),
        ("Harvest", {"roles": ["default"]}, "1 entries for 4 agents"),
        ("Harvest", {"rgb_resize": 22}, "does nothing unless observations are RGB"),
        ("Harvest", {"observation": "rgb", "rgb_resize": 7}, "does not divide the frame"),
        ("Harvest", {"observation": "rgb", "rgb_resize": 48}, "requires an integer cell size"),
        ("Harvest", {"observation": "plane"}, "Did you mean 'planes'"),
        ("Harvest", {"flatten_observations": False}, "always flat"),
        ("Territory", {"num_agents": 10}, "the map guarantees 9"),
        ("Coins", {"num_agents": 3}, "num_agents"),
        ("Coins", {"min_map_size": 16}, "at most max_map_size"),
        ("Coins", {"map": "corridor.txt", "max_map_size": 12}, "Remove max_map_size"),
        ("Coins", {"max_map_size": 250, "egocentric": True, "observation": "planes"}, "limit is"),
        ("Chemistry", {"num_agents": 65}, "num_agents"),
    ],
)
def test_invalid_options_raise_input_error(name, options, message):
    with pytest.raises(InputError, match=message):
        combatrl.make_batch(f"combatrl/{name}-v0", 1, **options)


@pytest.mark.parametrize(
    ("game", "substrate", "shape", "counts"),
    [
        ("harvest", "open", (18, 24), {"A": 64, "P": 60, "Q": 2, "#": 80}),
        ("harvest", "partnership", (18, 24), {"A": 64, "P": 60, "!": 14}),
        ("territory", "rooms", (21, 21), {"R": 180, "P": 9, "#": 36}),
        ("territory", "open", (23, 39), {"R": 88, "P": 18}),
        ("territory", "inside_out", (23, 23), {"R": 88, "L": 48, "U": 64, "P": 8, "?": 16}),
        ("gift_refinements", None, (27, 27), {"#": 173, "P": 18, "T": 538}),
        ("chemistry", "two_metabolic_cycles_with_distractors", (14, 25), {"+": 7, "O": 4, "G": 0}),
        ("chemistry", "three_metabolic_cycles", (14, 25), {"A": 2, "O": 0, "G": 1}),
    ],
)
def test_builtin_map_shapes_and_cell_counts(game, substrate, shape, counts):
    rules = getattr(envs, f"make_{game}_env")(substrate).rules
    assert rules.map_shape == shape
    assert {character: Counter("".join(rules.rows))[character] for character in counts} == counts


def test_map_and_substrate_overrides_replace_each_other():
    bench = ChemistryConfig.load({"map": "bench.txt", "num_agents": 2})
    full = ChemistryConfig.load(bench, {"substrate_name": "two_metabolic_cycles"})
    assert (full.map, full.map_shape) == (None, (14, 25))
    assert ChemistryConfig.load(full, {"map": "bench.txt"}).map_shape == bench.map_shape != (14, 25)


def test_open_territory_resource_component_sizes():
    resources = envs.make_territory_env("open").reset()[0]["player_0"]["RESOURCES"]
    sizes = sorted(np.bincount(ndimage.label(resources)[0].ravel())[1:])
    assert sizes[:14] == [2] * 14
    assert sizes[21:] == [23]
    assert 4 <= sizes[14] <= sizes[20] <= 10


def test_inside_out_map_is_sampled_at_each_reset():
    batch = combatrl.make_batch(
        "combatrl/Territory-v0", 500, substrate_name="inside_out", fully_observable=False
    )
    batch.reset()
    counts = (batch.game.world.cells["item"] > 0).sum(1)
    assert counts.mean() == pytest.approx(88 + 48 * 2 / 3 + 64 / 4, abs=0.7)
    assert counts.std() == pytest.approx((48 * 2 / 9 + 64 * 3 / 16) ** 0.5, abs=0.5)
    assert len(np.unique(batch.game.world.avatars["cell"])) == 24
