import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from combatrl import load_plugin, load_policy
from combatrl.envs.registry import get_config_class
from combatrl.evaluation.policy_selection import trust_policies
from combatrl.experiments.dependencies import Dependencies
from combatrl.experiments.files import parse_experiment
from combatrl.experiments.resuming import read_stored_source
from combatrl.experiments.run_directory import open_run
from combatrl.storage import plugins
from combatrl.validation.errors import SettingWarning
from combatrl.validation.paths import find_directory

EXPERIMENT = {
    "run": "BatchedPPO",
    "env": "combatrl/CombatTeams-v0",
    "seats": {"team0_*": "learner:main", "team1_*": "run:opponent"},
    "stop": {"training_iteration": 1},
}
ENV_FILE = {
    "env_id": "mine",
    "simulation_config_path": "a.yaml",
    "controlled_agent_id": "me",
    "opponent_policy_ids": ["kiter"],
    "observation_schema_version": "1.0",
    "action_schema_version": "1.0",
}
WEIGHTS = "policies/default_policy/weights.safetensors"


@pytest.fixture
def reset_plugins(monkeypatch):
    def reset():
        monkeypatch.setattr(plugins, "_loaded", {})
        monkeypatch.setenv(plugins.PLUGINS_VARIABLE, "")
        monkeypatch.setattr(sys, "path", list(sys.path))
        for name in ("my_plugin", "my_constants"):
            sys.modules.pop(name, None)

    reset()
    yield reset
    reset()


@pytest.fixture
def create_run(stored_run, reset_plugins):
    """A run against a saved policy, up to the point where training starts."""
    shutil.copytree(stored_run, "opponent")
    Path("f.yaml").write_text(yaml.dump({"x": EXPERIMENT}))

    def create():
        dependencies = Dependencies(Path("run"), ())
        pinned = dependencies.pin(parse_experiment(EXPERIMENT, ()).to_dict())
        with open_run(Path("run"), "x", 0, {"x": pinned}, False), dependencies.install():
            shutil.copytree(stored_run / "policies", "run/policies")
        metadata = Path("run/policies/default_policy/policy.json")
        env = {"env": pinned["env"], "env_config": pinned["config"]["env_config"]}
        metadata.write_text(json.dumps(json.loads(metadata.read_text()) | env))

    return create


def write_plugin(value):
    Path("my_plugin.py").write_text("import my_constants\ndef f():\n    import my_helper\n")
    Path("my_constants.py").write_text("VALUE = 1\n")
    Path("my_helper.py").write_text(f"VALUE = {value}\n")


def test_a_run_keeps_its_opponent_after_a_move_and_a_replacement(create_run, run, run_like):
    create_run()
    expected = run("evaluate", "run", "--episodes", 20, "--json").json["mean_return"]
    shutil.rmtree("opponent")
    run_like("opponent", 1, noise=10)
    Path("run").rename("moved")
    assert run("evaluate", "moved", "--episodes", 20, "--json").json["mean_return"] == expected
    shutil.rmtree("moved/policies")
    assert run("train", "--resume", "--out", "moved", "--dry-run").code == 0
    # As for a sweep, whose stored file keeps the path that was written.
    (copy,) = Path("moved/dependencies").glob("opponent-*")
    assert find_directory("opponent", read_stored_source(Path("moved"), False).search_paths) == copy
    assert (
        "ran with config.env_config.seats"
        in run("train", "f.yaml", "--resume", "--out", "moved").err
    )


def test_a_tier_keeps_its_opponent_after_the_run_is_deleted(create_run, run):
    create_run()
    options = "--episodes", 4, "--seed", 5, "--json"
    flags = "--count", 2, "--metric", "mean_return", *options
    _, tier = run("tiers", "run", "--out", "tiers", *flags).json["tiers"]
    for directory in ("opponent", "run/dependencies"):
        shutil.rmtree(directory)
    # A missing opponent does not prevent calibration in another env.
    other_env = "--env-config", "teams_2v2.yaml"
    assert run("tiers", "run", "--out", "other", *other_env, *flags).code == 0
    Path("tiers/tier_2").rename("hard")
    for directory in ("run", "tiers"):
        shutil.rmtree(directory)
    summary = run("evaluate", "hard", *options).json
    assert summary["mean_return"] == pytest.approx(tier["score"]["value"])


@pytest.mark.usefixtures("ray_session")
def test_a_worker_without_the_files_fetches_them(stored_run, reset_plugins):
    write_plugin(1)
    load_plugin("my_plugin.py")
    dependencies = Dependencies(Path("run"), ())
    copy = dependencies.pin({"initial_weights": str(stored_run)})["initial_weights"]
    with dependencies.install():
        shutil.rmtree("run")
        Path("my_plugin.py").unlink()
        Path("my_constants.py").unlink()
        reset_plugins()
        load_plugin("my_plugin.py")
        fetched = find_directory(copy) / "weights.safetensors"
    assert sys.modules["my_constants"].VALUE == 1
    assert fetched.read_bytes() == (stored_run / WEIGHTS).read_bytes()


def test_an_edited_plugin_is_noticed(create_run, reset_plugins, run):
    write_plugin(1)
    load_plugin("my_plugin.py")
    create_run()
    Path("run/policies").rename("run/kept")
    resume = ("train", "--resume", "--out", "run", "--dry-run")
    assert run(*resume).code == 0

    reset_plugins()
    write_plugin(22)
    done = run(*resume, "--plugin", "my_plugin.py")
    assert (done.code, "my_plugin.py differs" in done.err) == (2, True)
    with pytest.warns(SettingWarning, match="my_plugin.py differs"):
        load_policy("run/kept/default_policy")

    reset_plugins()
    sys.path.remove(str(Path.cwd()))
    run(*resume)
    assert "my_constants" not in sys.modules
    assert run(*resume, "--trust").code == 0
    assert sys.modules["my_constants"].VALUE == 1

    reset_plugins()
    sys.modules.pop("my_constants", None)
    with trust_policies(True, ["random", "sampled:run"]):
        assert sys.modules["my_constants"].VALUE == 1


def test_a_path_is_relative_to_where_it_was_written(scenario_of):
    units = {"me": (0, "tank", 1, 1), "foe": (1, "tank", 9, 9)}
    Path("project").mkdir()
    for path, name in (("a.yaml", "cwd"), ("project/a.yaml", "project")):
        Path(path).write_text(yaml.dump(scenario_of(**units, scenario_id=name)))
    Path("project/env.yaml").write_text(yaml.dump(ENV_FILE))

    def load_scenario_id(**overrides):
        config = get_config_class("combatrl/Combat-v0").load("project/env.yaml", overrides)
        return config.to_dict()["scenario"]["scenario_id"]

    assert load_scenario_id() == "project"
    assert load_scenario_id(simulation_config_path="./a.yaml") == "cwd"
    assert load_scenario_id(simulation_config_path="a.yaml") == "cwd"
