import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import combatrl
from combatrl.arena.builder import find_cuda_incompatibility
from combatrl.arena.plugin_labels import PLUGIN_LABELS, GameState
from combatrl.envs import BoolRewardWrapper
from combatrl.envs.adapters.pursuit import PursuitEvasion
from combatrl.envs.registry import ENV_CONFIGS, load_env_config
from combatrl.extend import add_label
from combatrl.validation.errors import InputError

PURSUIT, HARVEST = "combatrl/Pursuit-v0", "combatrl/Harvest-v0"
ROOT = Path(__file__).parents[2]
#: player_1 starts three cells above the left gap.
GAP_CONFIG = {"objective": "F player_1_in_left_gap", "max_steps_per_episode": 3}


@pytest.fixture(autouse=True)
def _register_example_labels():
    runpy.run_path(str(ROOT / "configs/plugins/labels.py"))
    yield
    PLUGIN_LABELS.clear()


def test_exact_verification_reads_plugin_labels():
    def compute_satisfaction(**keys):
        result = combatrl.verify_policy("down", env=PURSUIT, config=GAP_CONFIG | keys, episodes=9)
        assert result["exact"]
        return result["satisfaction"]["player_1"]

    assert compute_satisfaction(slip_intruder_prob=0) == 1
    assert compute_satisfaction(slip_intruder_prob=0, max_steps_per_episode=2) == 0
    batch = combatrl.make_batch(PURSUIT, 2000, 0, **GAP_CONFIG)
    batch.reset()
    actions = np.full((2000, 3), batch.game.action_names.index("down"))
    rewards = [batch.step(actions).rewards for _ in range(3)]
    assert rewards[-1].mean() == pytest.approx(compute_satisfaction(), abs=0.03)


def test_play_list_and_replays_include_plugin_labels():
    config = GAP_CONFIG | {"slip_intruder_prob": 0}
    result = combatrl.play_episode(
        "down", env=PURSUIT, config=config, save_replay=True, output_directory="replays"
    )
    assert "player_1_in_left_gap" in str(result)
    (frames,) = Path("replays").rglob("frames.jsonl")
    labels = [json.loads(line)["labels"] for line in frames.read_text().splitlines()]
    assert ["player_1_in_left_gap" in names for names in labels] == [False, False, True]
    combatrl.render_replay(frames.parent, validate=True)
    assert "{p}_in_left_gap" in str(combatrl.list_names("labels", env=PURSUIT))
    without_objective = {"slip_intruder_prob": 0, "max_steps": 3}
    assert "_in_left_gap" in str(
        combatrl.play_episode("down", env=PURSUIT, config=without_objective)
    )


def test_wrapper_reads_plugin_labels():
    env = BoolRewardWrapper(PursuitEvasion(slip_intruder_prob=0), "F {p}_in_left_gap", 3)
    env.reset(seed=0)
    down = env.unwrapped.game.action_names.index("down")
    rewards = [env.step(dict.fromkeys(env.agents, down))[1] for _ in range(3)]
    assert list(rewards[-1].values()) == [0, 1, 0]


def test_unused_label_is_never_called():
    @add_label(PURSUIT)
    def failing(state):
        raise AssertionError

    batch = combatrl.make_batch(PURSUIT, 2, **GAP_CONFIG)
    batch.reset()
    batch.step(np.zeros((2, 3), int))
    assert "failing" not in batch.game.label_names
    reason = find_cuda_incompatibility(load_env_config(PURSUIT, GAP_CONFIG).to_arena_spec())
    assert "in_left_gap is a Python function" in reason


def test_grid_state_matches_the_map():
    batch = combatrl.make_batch(HARVEST, 2, 0, map=["#####", "#AP.#", "#####"], num_agents=1)
    batch.reset()
    state = GameState(batch.game.get_state_arrays())
    assert state["apples"][1].tolist() == [[0] * 5, [0, 1, 0, 0, 0], [0] * 5]
    assert (state["row"].tolist(), state["column"].tolist()) == ([[1], [1]], [[2], [2]])
    with pytest.raises(ValueError, match="read-only"):
        state["apples"][:] = 0


def test_combat_label_matches_unit_position(env_of):
    units = {"me": (0, "tank", 50, 30), "foe": (1, "tank", 95, 5, "kiter")}
    env = env_of(**units, objective="G me_in_center & G !foe_in_center")
    env.step(0)
    labels = env.arena.game.get_true_labels(0)
    assert {name for name in labels if "center" in name} == {"me_in_center"}


@pytest.mark.parametrize("env_id", list(ENV_CONFIGS))
def test_state_fields_have_an_env_axis_and_are_documented(env_id):
    guide = (ROOT / "docs/reference/plugins.md").read_text()
    for name, array in combatrl.make_batch(env_id, 3).game.get_state_arrays().items():
        assert len(array) == 3
        assert f"`{name}`" in guide


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda state: state["rows"], "unknown state field 'rows'. Did you mean 'row'"),
        (lambda state: state["row"] == 1, r"per_agent=False.*shape \(1,\); got \(1, 3\)"),
        (lambda state: state["row"][:, 0], "must be boolean; got dtype=int64"),
    ],
)
def test_check_reports_invalid_label(function, message):
    function.__name__ = "invalid"
    add_label(PURSUIT)(function)
    with pytest.raises(InputError, match=f"the label invalid.*{message}"):
        combatrl.check_env(PURSUIT, episodes=1, config={"max_steps": 2})


def test_label_cannot_replace_a_builtin_label():
    @add_label(PURSUIT)
    def collision(state):
        return True

    with pytest.raises(InputError, match="'collision' is already in use"):
        load_env_config(PURSUIT, GAP_CONFIG)
