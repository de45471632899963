import warnings

import pytest

from combatrl.experiments.files import ExperimentSource, read_source
from combatrl.tune.search import list_planned_params
from combatrl.tune.sweep_file import Sweep
from combatrl.validation.errors import InputError, SettingWarning
from combatrl.validation.paths import SHIPPED_DIRECTORY

STEPS = "num_env_steps_sampled_lifetime"


def sweep(space, experiment=(), **keys):
    content = {"run": "BatchedPPO", "env": "combatrl/Combat-v0", "stop": {STEPS: 1000}}
    content |= {"sweep": {"space": space, **keys}, **dict(experiment)}
    return Sweep(ExperimentSource("f.yaml", {"x": content}), {})


@pytest.mark.parametrize(
    "file", sorted(path.name for path in SHIPPED_DIRECTORY.glob("tune/*.yaml"))
)
def test_a_shipped_sweep_gives_different_candidates(file):
    plan = Sweep(read_source(file, "tune"), {})
    assert len({repr(each.experiment.to_dict()) for each in plan.examples}) >= 3
    assert plan.metric.endswith("_rate")


def test_a_grid_sets_each_kind_of_key():
    space = {
        "reward_config.win_bonus": [1, 5],
        "config.lr": {"grid_search": [0.1]},
        "style": {"options": {"soft": {"gamma": 0.5, "teammate_profile_id": "kiter"}, "usual": {}}},
    }
    plan = sweep(space)
    points = list_planned_params(plan)
    assert len({tuple(point.values()) for point in points}) == len(points) == 4
    config = plan.build_candidate(
        dict(zip(space, ["5", "0.1", "soft"], strict=True))
    ).experiment.config
    assert (config.lr, config.gamma) == ([(0, 0.1)], 0.5)
    assert config.env_config["reward_config"]["win_bonus"] == 5
    assert plan.differing_env_keys == ["teammate_profile_id"]
    assert (plan.metric, plan.mode) == ("win_alive_rate", "max")


def test_a_random_search_is_seeded_and_keeps_to_its_ranges():
    space = {"lr": {"loguniform": [1e-5, 1e-1]}, "num_epochs": {"randint": [1, 3]}}
    points = list_planned_params(sweep(space, search="random", samples=200))
    assert points[:5] == list_planned_params(sweep(space, search="random", samples=5))
    assert {point["num_epochs"] for point in points} == {1, 2, 3}
    assert sum(point["lr"] < 1e-3 for point in points) == pytest.approx(100, abs=25)


def test_all_candidates_are_evaluated_against_the_same_opponents():
    space = {"opponent_policy_ids": [["random"], ["kiter"]]}
    easy, hard = sweep(space).examples
    assert easy.experiment.env_config != hard.experiment.env_config
    assert easy.evaluation_env == hard.evaluation_env
    assert (
        easy.evaluation_env["opponent_policy_ids"]
        == sweep(space).base.env_config["opponent_policy_ids"]
    )
    for judged_with in ({"opponent_policy_ids": ["defensive"]}, {"env_file": "gym_2v2_mixed.yaml"}):
        first, second = sweep(space, judged_with=judged_with).examples
        assert first.evaluation_env == second.evaluation_env != easy.evaluation_env


def test_objectives_can_be_ranked_by_wins():
    plan = sweep({"objective": ["F {p}_won", "F {p}_won & G !{p}_ally_died"]}, metric="loss_rate")
    assert plan.mode == "min"
    assert len({each.evaluation_env["objective"] for each in plan.examples}) == 2


@pytest.mark.parametrize(
    ("space", "keys", "message"),
    [
        (
            {"reward_config.win_bonus": [1, 2]},
            {"metric": "mean_return"},
            "the candidate that pays most",
        ),
        (
            {"r": {"options": {"a": {"reward_config": {"win_bonus": 2}}}}},
            {"metric": "mean_return"},
            "pays most",
        ),
        ({"reward_config.win_bonus": [1]}, {"metric": "episode_reward_mean"}, "pays most"),
        ({"lr": [1]}, {"metric": "win_rat"}, "Did you mean 'win_rate'"),
        ({"reward_config.win_bonsu": [1]}, {}, "Did you mean 'win_bonus'"),
        ({"gama": [0.5]}, {}, "Did you mean 'gamma'"),
        (
            {"gamma": {"uniform": [0.5, 2]}},
            {"search": "optuna", "samples": 2},
            "gamma=2: config.gamma",
        ),
        ({"gamma": {"uniform": [0.5, 1]}}, {}, "a range needs"),
        ({"gamma": 0.5}, {}, "should be a list"),
        ({"gamma": [0.5, 0.5]}, {}, "the same choice twice"),
        ({"gamma": [0.5], "config.gamma": [0.6]}, {}, "both set config.gamma"),
        ({"seed": [1, 2]}, {}, "the same for all candidates"),
        ({"gamma": [1]}, {"samples": 3}, "samples: is required for a random"),
        ({"model_config.fcnet_hiddens": [[8], [9]]}, {"scheduler": "pbt"}, "the same network"),
        ({"gamma": [1]}, {"experiment": {"stop": {"time_total_s": 5}}}, "the same budget"),
        ({"gamma": [1]}, {"experiment": {"run": "PPO", "env": "CartPole-v1"}}, "or grid_search"),
    ],
)
def test_a_sweep_that_could_mislead_is_refused(space, keys, message):
    with pytest.raises(InputError, match=rf"f\.yaml: .*{message}"):
        sweep(space, **keys)


def test_an_unset_weight_has_its_default():
    plan = sweep({"reward": {"options": {"a": {"reward_config": {"win_bonus": 3}}, "b": {}}}})
    numbers = [plan.get_numeric_settings({"reward": label}) for label in "ab"]
    assert numbers == [{"reward_config.win_bonus": 3}, {"reward_config.win_bonus": 1}]


def test_a_key_that_no_candidate_uses_is_named():
    profiles = {"controlled_profile_id": ["kiter", "balanced"]}
    with pytest.warns(SettingWarning, match="controlled_profile_id has no effect"):
        sweep(profiles)
    with warnings.catch_warnings(action="error", category=SettingWarning):
        sweep(profiles | {"rerank_controlled_action_with_profile": [False, True]})
