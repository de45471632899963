"""The schemas accept what the settings classes accept, and refuse typical mistakes."""

import json
import re
from pathlib import Path
from typing import Annotated

import pytest
import yaml
from jsonschema import Draft7Validator
from pydantic import Field

import combatrl
from combatrl.envs.config.temporal import TemporalConfig
from combatrl.envs.registry import ENV_CONFIGS
from combatrl.games.stag_hunt import StagHuntGame
from combatrl.schemas.annotations import convert_model
from combatrl.schemas.experiment_files import RLLIB_ALGORITHMS
from combatrl.schemas.files import build_schemas
from combatrl.schemas.reference import format_config_reference, list_reference_sections
from combatrl.validation.paths import SHIPPED_DIRECTORY
from combatrl.validation.settings import Count, Settings, merge_settings, nest_value
from combatrl.validation.yaml_files import parse_yaml

EXPERIMENT = "{run: BatchedPPO, env: combatrl/Combat-v0, stop: {training_iteration: 1}}"
SWEEP = """
run: BatchedPPO
env: combatrl/Combat-v0
stop: {num_env_steps_sampled_lifetime: 1e5}
sweep: {space: {gamma: [0.9, 1]}}
"""
BASE_FILES = {
    "experiment": EXPERIMENT,
    "sweep": SWEEP,
    "balance": "all_teams: {size: 2}",
    "env": "env_id: combatrl/Harvest-v0",
    "scenario": (SHIPPED_DIRECTORY / "configs/env/battle_scenario.yaml").read_text(),
}
COMBAT = "env_id: x, simulation_config_path: mvp_2v2_elimination.yaml"


@pytest.fixture(scope="module")
def schemas():
    return build_schemas()


def list_errors(schema, content):
    return [f"{e.json_path}: {e.message}" for e in Draft7Validator(schema).iter_errors(content)]


def build_content(kind, overrides):
    """`overrides` is the inside of a YAML 1.1 flow mapping, whose keys are dotted paths."""
    content = yaml.safe_load(BASE_FILES[kind])
    for key, value in yaml.safe_load(f"{{{overrides}}}").items():
        content = merge_settings(content, nest_value(key.split("."), value))
    return {"name": content} if kind in ("experiment", "sweep") else content


def infer_file_kind(path, content):
    for kind in ("env", "scenario", "profile"):
        if f"{kind}_id" in content:
            return kind
    if path.parent.name == "balance":
        return "balance"
    return "sweep" if "sweep" in next(iter(content.values())) else "experiment"


@pytest.mark.parametrize("parse", [yaml.safe_load, parse_yaml], ids=["yaml_1_1", "yaml_1_2"])
def test_every_shipped_file_is_valid(schemas, parse):
    directories = ("algorithms", "tune", "configs")
    paths = [path for name in directories for path in (SHIPPED_DIRECTORY / name).rglob("*.yaml")]
    kinds = set()
    for path in paths:
        content = parse(path.read_text())
        kinds.add(kind := infer_file_kind(path, content))
        assert list_errors(schemas[kind], content) == [], path
    assert kinds == schemas.keys()


def test_a_schema_is_valid_draft_7(schemas):
    """The sweep's has every construct but grids, and checking all of them takes seconds."""
    Draft7Validator.check_schema(schemas["sweep"])


@pytest.mark.parametrize(
    ("kind", "valid", "invalid"),
    [
        ("experiment", "max_failures: -1", "max_failure: -1"),
        ("experiment", "run: DQN", "run: BatchPPO"),
        ("experiment", "env: CartPole-v1", "env: combatrl/Combat-v1"),
        ("experiment", "stop.env_runners/win_rate: 0.9", "stop.win_rate: 0.9"),
        ("experiment", "stop.time_total_s: 1_000", "stop.time_total_s: soon"),
        ("experiment", "config: null", "config: []"),
        ("experiment", "config.gamma: 1", "config.gamma: 1.5"),
        ("experiment", "config.gamma: 0.9", "config.gama: 0.9"),
        ("experiment", "config.device: cuda", "config.device: gpu"),
        ("experiment", "config.minibatch_size: 1e3", "config.minibatch_size: 1e-3"),
        ("experiment", "config.num_epochs: 2", "config.num_epochs: true"),
        ("experiment", "config.lr: [[0, 3e-4], [1.5e6, 0]]", "config.lr: [0, 3e-4]"),
        ("experiment", "config.lr: {grid_search: [3e-4, [[0, 1]]]}", "config.lr: {grid: [3e-4]}"),
        ("experiment", "config.gamma: {grid_search: [1]}", "config.gamma: {grid_search: [2]}"),
        ("experiment", "config.self_play.focus: {grid_search: [1]}", "config.self_play.focs: 1"),
        ("experiment", "config.model_config.use_gru: true", "config.model_config.use_rnn: true"),
        ("experiment", "run: BatchedPQN, config.mixer: vdn", "config.mixer: vdn"),
        ("experiment", "run: BatchedPQN, config.epsilon: 1", "run: BatchedPQN, config.epsilon: 2"),
        (
            "experiment",
            "run: TabularQ, config.num_epochs: 2",
            "run: TabularQ, config.num_epochs: 3",
        ),
        ("experiment", "run: PPO, config.kl_coeff: 0", "config.kl_coeff: 0"),
        ("experiment", "seats: {a: [kiter], b: {kiter: 2}}", "seats: {b: {kiter: 0}}"),
        ("experiment", "config.env_config.env_file: a.yaml", "config.env_config.num_agents: 2"),
        (
            "experiment",
            "env: CartPole-v1, config.env_config.any_argument: 1",
            "env: CartPole-v1, config.env_config.num_workers: -1",
        ),
        (
            "experiment",
            "config.env_config.reward_config.win_bonus: 2",
            "config.env_config.reward_config.win_bonsu: 2",
        ),
        (
            "experiment",
            "config.curriculum: [{env_config: {scenario: {max_ticks: 9}}}]",
            "config.curriculum: [{env_config: {scenario: {max_tick: 9}}}]",
        ),
        ("sweep", "sweep.search: random", "sweep.search: bayes"),
        (
            "sweep",
            "sweep.space.lr: {loguniform: [1e-4, 1]}",
            "sweep.space.lr: {loguniform: [0, 1]}",
        ),
        ("sweep", "sweep.space.lr: {grid_search: [1]}", "sweep.space.lr: 1"),
        (
            "sweep",
            "sweep.space.lr: {choice: [1]}",
            "sweep.space.lr: {choice: [1], randint: [1, 2]}",
        ),
        ("sweep", "sweep.space.gama: {options: {a: {}}}", "sweep.space.gama: [1]"),
        ("sweep", "sweep.seeds: 2", "num_samples: 2"),
        ("sweep", "config.gamma: 1", "config.gamma: {grid_search: [1]}"),
        ("env", "observation: rgb, rgb_resize: 8", "observation: pixels"),
        ("env", "roles: [default]", "torus: true"),
        ("env", "env_id: my_env.Maze, size: 3", "env_id: combatrl/Maze-v0"),
        ("env", "objective: {reward_machine: a.rm}", "objective: [F a]"),
        ("env", "extra_rewards.a: {pays: 1, when: b}, reward_config.a: 2", "reward_config.a: 2"),
        ("env", "env_id: combatrl/Pursuit-v0, layout: a.yaml", "env_id: combatrl/Battle-v0"),
        ("env", COMBAT, f"{COMBAT}, teammate_policy_id: kiter"),
        ("sweep", "sweep.judged_with.seed: 1", "sweep.judged_with.sead: 1"),
        ("balance", "scenario.zone.radius: 3", "scenario.zone.size: 3"),
        ("balance", "env_config: a.yaml", "env_config.ally_slot: 1"),
        ("scenario", "unit_types.knight.damage: 30", "unit_types.knight.damge: 30"),
    ],
)
def test_a_mistake_is_refused(schemas, kind, valid, invalid):
    assert list_errors(schemas[kind], build_content(kind, valid)) == []
    assert list_errors(schemas[kind], build_content(kind, invalid))


def test_the_rllib_algorithms_are_those_of_its_registry():
    from ray.rllib.algorithms.registry import ALGORITHMS

    assert set(RLLIB_ALGORITHMS) == ALGORITHMS.keys()


class Base(Settings):
    #: The first line,
    #: and the second.
    size: Annotated[Count, Field(le=9)] = 3
    # An ordinary comment.
    name: str


class Derived(Base):
    size: Annotated[Count, Field(le=5)] = 4
    rate: float = Field(0.5, description="From the field.")


def test_a_model_gives_its_descriptions_defaults_and_bounds():
    schema = convert_model(Derived)
    size, name, rate = schema["properties"].values()
    assert size["description"] == "The first line, and the second."
    assert (size["default"], size["exclusiveMinimum"], size["maximum"]) == (4, 0, 5)
    assert (name, schema["required"]) == ({"type": "string"}, ["name"])
    assert rate["description"] == "From the field."


def test_every_key_has_a_description():
    """Write one in a `#:` comment above the field, in whole sentences."""
    rows = [row for section in list_reference_sections() for row in section.rows]
    assert len(rows) > 250
    assert [row.key for row in rows if not re.fullmatch(r"[A-Z`].{10,}\.", row.description)] == []


def test_the_reference_has_a_row_for_each_key():
    reference = format_config_reference()
    assert "\n| `gamma` | number (≥ 0, ≤ 1) | `0.99` | The discount factor. " in reference
    assert "\n| `unit_types.NAME.max_hp` | number (> 0, ≤ 1,000,000) | required | " in reference
    pqn_section = reference.partition("## BatchedPQN")[2].partition("##")[0]
    assert "| `model_config.fcnet_use_layernorm` | boolean | `true` |" in pqn_section
    assert "| `gamma`" not in pqn_section


def test_the_command_includes_a_game_that_was_registered_later(run, monkeypatch):
    class BridgeConfig(TemporalConfig):
        game_class = StagHuntGame
        game_name = "bridge"
        #: The number of planks.
        length: int = 3

    run("schema")
    monkeypatch.setitem(ENV_CONFIGS, "demo/Bridge-v0", BridgeConfig)
    text = Path(run("schema", "--json").json["files"]["env"]).read_text()
    schema = json.loads(text)
    assert "The number of planks." in text
    assert list_errors(schema, {"env_id": "demo/Bridge-v0", "length": 4}) == []
    assert list_errors(schema, {"env_id": "demo/Bridge-v0", "lenght": 4})


def test_another_programs_schema_is_not_replaced():
    Path("sweep.schema.json").write_text("{}")
    with pytest.raises(combatrl.InputError, match=r"sweep\.schema\.json already exists"):
        combatrl.write_schemas(".")
    assert [path.read_text() for path in Path().iterdir()] == ["{}"]
