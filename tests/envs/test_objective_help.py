"""What a user with a new objective is told before training."""

import re
import shlex
from pathlib import Path

import pytest

import combatrl
from combatrl.envs import feasibility
from combatrl.envs.config.temporal import TemporalConfig
from combatrl.envs.feasibility import check_goals_feasible
from combatrl.envs.registry import ENV_CONFIGS, load_env_config, read_env_id
from combatrl.validation.errors import InputError, SettingWarning
from combatrl.validation.paths import SHIPPED_DIRECTORY

OFFICE, PURSUIT = "combatrl/OfficeWorld-v0", "combatrl/Pursuit-v0"


@pytest.mark.filterwarnings("error")
def test_every_temporal_game_has_an_env_file_with_an_objective():
    files = [str(path) for path in SHIPPED_DIRECTORY.glob("configs/env/*.yaml")]
    files = [file for file in files if "\nobjective:" in Path(file).read_text()]
    configs = [load_env_config(read_env_id(file), {"env_file": file}) for file in files]
    expected = {cls for cls in ENV_CONFIGS.values() if issubclass(cls, TemporalConfig)}
    assert set(map(type, configs)) >= expected


@pytest.mark.parametrize(
    ("file", "env_id"),
    [
        ("pursuit/two_gaps.yaml", PURSUIT),
        ("harvest/open.txt", "combatrl/Harvest-v0"),
        ("chemistry/bench.txt", "combatrl/Chemistry-v0"),
        ("chemistry/reactions.yaml", "combatrl/Chemistry-v0"),
        ("office_world/mail.rm", OFFICE),
    ],
)
def test_a_data_file_as_env_config_says_what_to_write(run, file, env_id):
    name = f"my: file{Path(file).suffix}"
    Path(name).write_bytes((SHIPPED_DIRECTORY / "envs" / file).read_bytes())
    message = run("check", "--env-config", name).err
    flags = shlex.split(re.search("`(.*)`", message)[1])
    assert flags[:2] == ["--env", env_id]
    Path("env.yaml").write_text("\n".join(re.findall("^  (.*)", message, re.M)))
    config = load_env_config(read_env_id("env.yaml"), {"env_file": "env.yaml"})
    assert run("list", "features", "--json", *flags).json["features"] == list(config.feature_names)
    with pytest.raises(InputError, match="not an env file"):
        load_env_config(env_id, {"env_file": name})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("objective", "min_steps"), [("OfficeCoffee", 15), ("OfficePatrol", 30)])
def test_a_goal_is_impossible_exactly_below_its_shortest_episode(objective, min_steps):
    def check_horizon(horizon):
        keys = {"objective": objective, "max_steps_per_episode": horizon}
        check_goals_feasible(load_env_config(OFFICE, keys))

    check_horizon(min_steps)
    with pytest.raises(InputError, match=r"is impossible.*larger `max_steps_per_episode`"):
        check_horizon(min_steps - 1)


def test_train_and_check_refuse_an_impossible_goal(run):
    assert "is impossible" in run("check", "--env", OFFICE, "--set", "objective=F(a & X b)").err
    config = {"env_config": {"objective": "F(a & X b)"}}
    experiment = {"run": "BatchedPPO", "env": OFFICE, "time_budget_s": 1, "config": config}
    with pytest.raises(InputError, match="is impossible"):
        combatrl.run_experiment(experiment, dry_run=True)


def test_a_machine_without_self_loops_is_refused_with_that_reason():
    objective = {"reward_machine": "0\n[1]\n(0,1,'g',ConstantRewardFunction(1))"}
    with pytest.raises(InputError, match=r"is impossible.*check its self-loops"):
        check_goals_feasible(load_env_config(OFFICE, {"objective": objective}))


def test_check_accepts_a_shielded_env():
    assert combatrl.check_env(env_config="pursuit_shield.yaml", episodes=1, progress=False)["ok"]


def test_one_impossible_goal_of_two_is_a_warning():
    layout = {"rows": ["..#g"], "starts": [[0, 0], [0, 1]]}
    keys = {"num_agents": 2, "layout": layout, "objective": "PEClassicConstraint"}
    with pytest.warns(SettingWarning, match=r"player_1.*impossible.*never true: goal_reached"):
        check_goals_feasible(load_env_config(PURSUIT, keys))


def test_a_goal_that_random_play_satisfies_needs_no_enumeration(monkeypatch):
    monkeypatch.setattr(feasibility, "StateGraph", lambda *_: pytest.fail("enumerated"))
    check_goals_feasible(load_env_config(PURSUIT, {"objective": "PEClassicConstraint"}))
