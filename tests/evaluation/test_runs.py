"""Discovery and grouping of the trial directories that a `ray.tune.Tuner` writes."""

import json
from pathlib import Path

import pytest

from combatrl import InputError
from combatrl.evaluation.learning_curves import read_points
from combatrl.evaluation.runs import find_evaluated_policies, group_methods


def create_tuner_trial(path, seed, **config):
    trial = Path(path)
    (trial / "checkpoint_000000/policies").mkdir(parents=True)
    (trial / "checkpoint_000000/checksums.json").write_text("{}")
    # Tune stores functions as their repr, whose address differs between processes.
    config |= {"seed": seed, "policy_mapping_fn": f"<function map_agent at 0x7f{seed}0>"}
    (trial / "params.json").write_text(json.dumps(config))
    rows = (
        {"num_env_steps_sampled_lifetime": steps, "env_runners": {"episode_return_mean": seed}}
        for steps in (100, 200)
    )
    (trial / "result.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return trial


def get_seeds_by_method(*names):
    methods = group_methods(find_evaluated_policies(names))
    return {name: [run.seed for run in runs] for name, runs in methods.items()}


def test_a_tuner_trial_has_its_seed_and_learning_curve():
    create_tuner_trial("tuner/BatchedPPO_00000_0_seed=3", 3)
    for name in ("tuner", "tuner/BatchedPPO_00000_0_seed=3"):
        ((run,),) = group_methods(find_evaluated_policies([name])).values()
        assert (run.name, run.seed) == ("tuner/BatchedPPO_00000_0_seed=3", 3)
        assert read_points(run) == [
            {"env_steps": 100, "mean_return": 3},
            {"env_steps": 200, "mean_return": 3},
        ]


@pytest.mark.parametrize("stem", ["BatchedPPO_0000", "trial_"])
def test_tuner_trials_that_differ_only_in_seed_are_one_method(stem):
    for seed in range(3):
        create_tuner_trial(f"tuner/{stem}{seed}", seed, lr=0.1)
    Path("tuner/tuner.pkl").touch()
    Path("tuner/notes").mkdir()
    assert get_seeds_by_method("tuner", f"tuner/{stem}0") == {"tuner": [0, 1, 2]}


def test_tuner_trials_with_different_configs_are_different_methods():
    for index, (seed, lr) in enumerate([(0, 0.1), (0, 0.2), (1, 0.1), (1, 0.2)]):
        create_tuner_trial(f"tuner/PPO_{index}", seed, lr=lr)
    expected = {"tuner/PPO_0 and 1 more": [0, 1], "tuner/PPO_1 and 1 more": [0, 1]}
    assert get_seeds_by_method("tuner") == expected


def test_seeds_from_separate_tuners_are_one_method():
    for seed in range(2):
        create_tuner_trial(f"tuner_{seed}/PPO_0", seed)
    assert get_seeds_by_method("tuner_0", "tuner_1") == {"tuner_*": [0, 1]}


def test_tuner_trials_with_the_same_config_and_seed_are_rejected():
    for index in range(2):
        create_tuner_trial(f"tuner/PPO_{index}", 5)
    with pytest.raises(InputError, match="seed=5, so they would count the same run twice"):
        get_seeds_by_method("tuner")


def test_the_trial_of_a_run_is_not_a_tuner_trial(run_like):
    (run_like("run", 7) / "trial_0/params.json").write_text("{}")
    assert get_seeds_by_method("run") == {"run": [7]}
    assert get_seeds_by_method("run/trial_0") == {"run/trial_0": [7]}
