from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import pytest

from combatrl.envs.registry import COMBAT
from combatrl.experiments.files import ExperimentSource, plan_trials
from combatrl.storage.run_layout import ENV_STEPS
from combatrl.validation.errors import InputError, SettingWarning
from combatrl.validation.paths import SHIPPED_DIRECTORY
from combatrl.validation.yaml_files import format_yaml

WIN_RATE, SCORE = "env_runners/win_rate", "checkpoint_score_attribute"


@pytest.mark.parametrize(
    "file", sorted(path.name for path in SHIPPED_DIRECTORY.glob("algorithms/*.yaml"))
)
def test_shipped_experiment_round_trips(load_experiment, file):
    experiment = load_experiment(file)
    Path("resolved.yaml").write_text(format_yaml({"x": experiment.to_dict()}))
    assert load_experiment("resolved.yaml").to_dict() == experiment.to_dict()


def test_env_file_override_replaces_resolved_env(load_experiment):
    Path("resolved.yaml").write_text(
        format_yaml({"x": load_experiment("ppo_combat.yaml").to_dict()})
    )
    overrides = {"config": {"env_config": {"env_file": "gym_2v2_controlled_tank.yaml"}}}
    config = load_experiment("resolved.yaml", overrides).config
    assert config.env_config["controlled_agent_id"] == "team0_tank_0"


@pytest.mark.parametrize(
    ("is_stable", "stage", "expected"), [(False, 1, False), (True, 0, False), (True, 1, True)]
)
def test_episode_metric_stops_run_only_when_stable_in_last_stage(
    load_experiment, is_stable, stage, expected
):
    stages = [{"until": {"steps": 5}}, {}]
    overrides = {"stop": {WIN_RATE: 0.9, ENV_STEPS: None}, "config": {"curriculum": stages}}
    experiment = load_experiment("ppo_combat.yaml", overrides)
    metrics = {
        WIN_RATE: 1,
        ENV_STEPS: 1e9,
        "match_metrics_settled": is_stable,
        "curriculum_stage": stage,
    }
    assert experiment.is_done(metrics) == expected


def test_seats_override_applies_to_stages_without_seats(load_experiment):
    seats = {"team0_*": {"learner:team": 1}, "*": {"kiter": 1}}
    stages = [
        {"env_config": {"env_file": "teams_2v2.yaml"}, "until": {"steps": 5}},
        {"env_config": {"env_file": "teams_2v2_mixed.yaml"}},
    ]
    experiment = load_experiment(
        "mappo_combat_team.yaml", {"seats": seats, "config": {"curriculum": stages}}
    )
    first, second = (stage.env_config["seats"] for stage in experiment.config.curriculum)
    assert experiment.config.env_config["seats"] == first == seats
    assert len(second["team1_*"]) == 5


def test_unreachable_stop_criteria_are_reported(load_experiment):
    with pytest.raises(InputError, match="averages over both teams"):
        load_experiment(
            "mappo_combat_team.yaml", {"seats": {"*": "learner"}, "stop": {WIN_RATE: 0.9}}
        )
    with pytest.warns(SettingWarning, match="last stage"):
        load_experiment(
            "ppo_combat.yaml", {"config": {"curriculum": [{"until": {"steps": 1e9}}, {}]}}
        )


def test_url_is_read_completely_or_rejected(load_experiment):
    text = (SHIPPED_DIRECTORY / "algorithms/stag_hunt.yaml").read_text()
    Path("small.yaml").write_text(text)
    Path("large.yaml").write_text(text + "#" * (1 << 20))
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        assert load_experiment(f"{url}/small.yaml").env == "combatrl/StagHunt-v0"
        with pytest.raises(InputError, match=r"large\.yaml: is larger than the limit"):
            load_experiment(f"{url}/large.yaml")
        server.shutdown()


@pytest.mark.parametrize(("run", "env"), [("BatchedPPO", COMBAT), ("PPO", "CartPole-v1")])
def test_time_budget_is_shared_by_all_trials(run, env):
    content = {"run": run, "env": env, "time_budget_s": 90, "num_samples": 2}
    plan = plan_trials(ExperimentSource("f.yaml", {"x": content}), {})
    stored = plan.trials[1].experiment.to_dict()
    assert (plan.time_budget_s, stored["time_budget_s"], "stop" in stored) == (90, 90, False)
    with pytest.raises(InputError, match="time_budget_s: should be greater than 0"):
        plan_trials(ExperimentSource("f.yaml", {"x": content}), {"time_budget_s": 0})
    with pytest.raises(InputError, match=r"the same value; got \[90.0, 5.0\]"):
        plan_trials(
            ExperimentSource("f.yaml", {"x": content, "y": content | {"time_budget_s": 5}}), {}
        )


def plan_native_experiment(**keys):
    content = {"run": "BatchedPPO", "env": COMBAT, "stop": {ENV_STEPS: 5}} | keys
    return plan_trials(ExperimentSource("f.yaml", {"x": content}), {})


def test_native_experiment_is_not_translated(load_experiment, monkeypatch):
    translator = SimpleNamespace(notes=[])
    monkeypatch.setattr("combatrl.experiments.files.LegacyKeyTranslator", lambda: translator)
    assert load_experiment("ppo_combat.yaml", {"config": {"gamma": 0.5}}).config.gamma == 0.5
    assert plan_native_experiment(config=None).trials


@pytest.mark.parametrize(
    ("legacy", "native"),
    [
        ({"checkpoint_freq": 2}, {"checkpoint_config": {"checkpoint_frequency": 2}}),
        ({"checkpoint_config": {"checkpoint_at_end": True}}, {}),
        ({"stop": {"timesteps_total": 5}}, {}),
        ({"stop": {"env_runners": {"win_rate": 1}}}, {"stop": {WIN_RATE: 1}}),
        ({"config": {"num_workers": 1}}, {"config": {"num_env_runners": 1}}),
        ({"config": {"lr_schedule": [[0, 1], [5, 0]]}}, {"config": {"lr": [[0, 1], [5, 0]]}}),
        ({"config": {"framework": "tf2"}}, {}),
        ({"config": {"env": COMBAT}}, {}),
        ({"config": {"adam_epsilon": 1e-8}}, {}),
        (
            {"config": {"evaluation_interval": 1, "evaluation_config": {"render_env": True}}},
            {"config": {"evaluation_interval": 1}},
        ),
        (
            {"checkpoint_config": {SCORE: "episode_reward_mean"}},
            {"checkpoint_config": {SCORE: "env_runners/episode_return_mean"}},
        ),
        (
            {"checkpoint_config": {SCORE: f"min-{WIN_RATE}"}},
            {"checkpoint_config": {SCORE: WIN_RATE, "checkpoint_score_order": "min"}},
        ),
    ],
)
def test_each_legacy_form_triggers_translation(legacy, native):
    actual, expected = (plan_native_experiment(**keys).trials[0] for keys in (legacy, native))
    assert actual.experiment.to_dict() == expected.experiment.to_dict()
