import json
import pickle
from pathlib import Path

import pytest

OLD_FILES = Path(__file__).parents[1] / "stored" / "old_files"
RETURN = "env_runners/episode_return_mean"
SMALL_CONFIG = (
    '{"num_workers": 0, "train_batch_size": 128, "sgd_minibatch_size": 64, "num_sgd_iter": 1}'
)


def test_a_dry_run_prints_the_trials_and_starts_nothing(run, monkeypatch):
    monkeypatch.setattr("combatrl.ray_support.start.start_ray", pytest.fail)
    completed = run(
        "train", "-f", OLD_FILES / "others.yaml", "--num-samples", 2, "--dry-run", "--json"
    )
    assert len(trials := completed.json["trials"]) == 8
    assert trials["sac-on-pendulum 3 (sample=1)"]["config"]["seed"] == 1
    assert "note: timesteps_total → num_env_steps_sampled_lifetime" in completed.err
    assert not any(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config", '{"num_workers": 999}'], "Lower num_env_runners"),
        (["--config", '{"num_gpus": 1}', "--ray-num-gpus", 0], "Lower num_gpus_per_learner"),
        (["--scheduler", "ASHA", "--scheduler-config", '{"max_T": 5}'], "Did you mean 'max_t'"),
        (["--scheduler", "ASHA", "--scheduler-config", '{"metric": "reward"}'], "unknown metric"),
        (["--stop", "5"], "--stop: should be a JSON object"),
        (["--ray-address", "auto", "--ray-num-cpus", 1], "a cluster has its own resources"),
        (["--resume"], "found no run"),
    ],
)
def test_invalid_flags_are_rejected_before_ray_starts(run, monkeypatch, arguments, message):
    monkeypatch.setattr("combatrl.ray_support.start.start_ray", pytest.fail)
    completed = run("train", "--algo", "PPO", "--env", "CartPole-v1", *arguments)
    assert (completed.code, message in completed.err) == (2, True), completed.err


def test_old_files_train_and_stop_by_their_own_criteria(run):
    combined = (OLD_FILES / "ppo_cartpole.yaml").read_text() + (
        OLD_FILES / "others.yaml"
    ).read_text()
    Path("all.yaml").write_text(combined)
    ppo, dqn, sac, appo, impala = run("train", "file", "all.yaml", "--out", "o", "--json").json[
        "trials"
    ]
    assert ppo["metrics"][RETURN] >= 40
    assert ppo["env_steps"] < 60000
    assert dqn["env_steps"] == 300
    assert len(list(Path(dqn["run_dir"]).glob("checkpoint_*"))) == 2
    assert sac["metrics"]["evaluation/env_runners/episode_len_mean"] == 50
    assert appo["env_steps"] >= 1000
    assert impala["iterations"] == 2

    assert "trained in envs that differ" in run("evaluate", "o").err
    flags = ("--algo", "PPO", "--steps", 1500, "--out", "steps.pkl", "--json")
    result = run("evaluate", ppo["checkpoint"], *flags).json
    # Random play lasts 22 steps, and so would a policy that had lost its filter.
    assert result["mean_return"] > 35
    episodes = pickle.loads(Path("steps.pkl").read_bytes())
    assert sum(map(len, episodes[:-1])) < 1500 <= sum(map(len, episodes))
    assert sum(step[3] for episode in episodes for step in episode) == pytest.approx(
        result["mean_return"] * result["episodes"]
    )


def test_a_users_env_class_reaches_workers_and_checkpoints(run):
    result = run("train", "file", OLD_FILES / "ppo_corridor.py", "--out", "o", "--json").json
    assert result["metrics"][RETURN] >= -4
    greedy = run("evaluate", "o", "--episodes", 3, "--greedy", "--trust", "--json").json
    assert (greedy["env_id"], greedy["episodes"], greedy["mean_return"]) == ("corridor", 3, -3)
    flags = ("--restore", result["checkpoint"], "--stop", '{"timesteps_total": 1}', "--json")
    restored = run("train", OLD_FILES / "ppo_corridor.py", *flags).json
    assert restored["iterations"] == result["iterations"] + 1


def test_builtin_ppo_trains_on_our_env_from_flags_alone(run):
    stop = '{"training_iteration": 3}'
    asha = (
        "--scheduler",
        "AsyncHyperBand",
        "--scheduler-config",
        '{"max_t": 2, "metric": "timesteps_total"}',
    )
    flags = (
        "--algo",
        "PPO",
        "--env",
        "combatrl/Combat-v0",
        "--config",
        SMALL_CONFIG,
        "--stop",
        stop,
        *asha,
    )
    result = run("train", *flags, "-n", "mine", "--local-dir", "kept", "--json").json
    assert result["iterations"] == 2
    assert result["run_dir"].startswith("kept/mine-")
    # max_t is a budget, so a larger one can extend the trial.
    assert not json.loads(Path(result["checkpoint"], "sealed.json").read_text())["is_culled"]
    evaluated = run("evaluate", result["run_dir"], "--episodes", 20, "--sample", "--json").json
    assert evaluated["reward_components"]["invalid_action_penalty"] == 0
    assert evaluated["intervals"]["win_rate"]


@pytest.mark.usefixtures("sequential_trials")
def test_a_resume_keeps_the_runs_checkpoints_and_scheduler(run):
    # No episode ends in the first iteration, so the scheduler's metric is missing there.
    flags = (
        "--algo",
        "PPO",
        "--env",
        "Pendulum-v1",
        "--config",
        SMALL_CONFIG,
        "--out",
        "o",
        "--json",
    )
    asha = ("--scheduler", "ASHA", "--scheduler-config", '{"max_t": 4}')
    first = run(
        "train", *flags, *asha, "--checkpoint-freq", 1, "--stop", '{"training_iteration": 2}'
    )
    assert first.json["iterations"] == 2
    assert (
        run("train", *flags, "--resume", "--stop", '{"training_iteration": 9}').json["iterations"]
        == 4
    )
    assert len(list(Path("o/trial_0").glob("checkpoint_*"))) == 4


def test_batched_ppo_runs_accept_the_old_evaluation_flags(run, stored_run):
    config = '{"env_config": {"opponent_policy_ids": ["defensive"]}}'
    result = run(
        "evaluate", stored_run, "--run", "BatchedPPO", "--steps", 5000, "--config", config, "--json"
    ).json
    assert 5000 <= result["mean_length"] * result["episodes"] < 5300
    assert run("evaluate", stored_run, "--algo", "DQN").code == 2
