import math
from pathlib import Path
from types import SimpleNamespace

import pytest
from ray.tune import PlacementGroupFactory

from combatrl import InputError
from combatrl.algorithms.rllib_builtin.translation import LegacyKeyTranslator
from combatrl.experiments.files import parse_experiment
from combatrl.experiments.resuming import choose_scheduler, record_scheduler
from combatrl.experiments.schedulers import make_scheduler
from combatrl.ray_support.resources import check_resources
from combatrl.ray_support.tune_controller import SynchronousPbt

RETURN, LOSS_RATE = "env_runners/episode_return_mean", "env_runners/loss_rate"


class FakeTrial:
    status, config = "RUNNING", {"lr": 1}
    run_metadata = SimpleNamespace(
        checkpoint_manager=SimpleNamespace(checkpoint_config=SimpleNamespace(num_to_keep=None))
    )

    def __init__(self, trial_id):
        self.trial_id = trial_id

    def is_finished(self):
        return self.status == "TERMINATED"


def build_controller(trials):
    return SimpleNamespace(
        get_trials=lambda: trials, get_live_trials=lambda: trials, search_alg=None
    )


def build_scheduler(name, **options):
    content = {
        "run": "BatchedPPO",
        "env": "combatrl/Combat-v0",
        "stop": {"training_iteration": 500},
    }
    return make_scheduler(
        name, options, [parse_experiment(content, ())] * 2, LegacyKeyTranslator()
    ).scheduler


def count_iterations(scheduler, *curves, metric=RETURN):
    """Run the trials one after another, and return how many iterations each gets."""
    trials = [FakeTrial(index) for index in range(len(curves))]
    controller, counts = build_controller(trials), []
    for trial, curve in zip(trials, curves, strict=True):
        scheduler.on_trial_add(controller, trial)
        for iteration, value in enumerate(curve, 1):
            result = {"training_iteration": iteration, metric: value}
            if scheduler.on_trial_result(controller, trial, result) != "CONTINUE":
                break
        counts.append(iteration)
    return counts


@pytest.mark.parametrize(("first", "second", "expected"), [(0, 1, [9, 9]), (1, 0, [9, 3])])
def test_the_median_rule_ignores_iterations_with_no_episode(first, second, expected):
    scheduler = build_scheduler(
        "MedianStoppingRule", time_attr="training_iteration", grace_period=3
    )
    curves = ([math.nan] + [value] * 8 for value in (first, second))
    assert count_iterations(scheduler, *curves) == expected


@pytest.mark.parametrize("name", ["ASHA", "HyperBand"])
def test_a_lone_trial_gets_its_whole_budget(name):
    assert count_iterations(build_scheduler(name), [1.0] * 500) == [500]


def test_a_loss_rate_is_minimised():
    scheduler = build_scheduler("ASHA", metric=LOSS_RATE)
    assert count_iterations(scheduler, [0.5] * 9, [0.9] * 9, [0.1] * 9, metric=LOSS_RATE) == [
        9,
        1,
        9,
    ]


def test_a_resumed_asha_remembers_its_rungs():
    scheduler = build_scheduler("ASHA")
    scheduler.replay({"earlier": [{"training_iteration": 1, RETURN: 5.0}]})
    assert count_iterations(scheduler, [1.0] * 9) == [1]


def test_hyperband_goes_on_when_the_trial_that_it_waited_for_has_ended():
    scheduler, trials = build_scheduler("HyperBand"), [FakeTrial(0), FakeTrial(1)]
    controller = build_controller(trials)
    for trial in trials:
        scheduler.on_trial_add(controller, trial)
    trials[0].status = "PAUSED"
    assert scheduler.choose_trial_to_run(controller) is None
    trials[1].status = "TERMINATED"
    assert scheduler.choose_trial_to_run(controller) is trials[0]


def test_pbt_goes_on_after_a_round_is_skipped():
    scheduler = SynchronousPbt(
        "round", "score", "max", 1, hyperparam_mutations={"lr": [1, 2]}, synch=True
    )
    controller = build_controller([trial := FakeTrial(0)])
    trial.experiment_tag = ""
    scheduler.on_trial_add(controller, trial)
    assert scheduler.on_trial_result(controller, trial, {"round": 3, "score": 1.0}) == "PAUSE"
    trial.status = "PAUSED"
    assert scheduler.choose_trial_to_run(controller) is trial


@pytest.mark.parametrize(
    ("strategy", "bundle_cpus", "fitting_nodes", "other_nodes"),
    [
        ("STRICT_SPREAD", [1, 1], [1, 1], [4]),
        ("STRICT_PACK", [1, 1], [2], [1, 1]),
        ("PACK", [2, 2, 2], [4, 2], [3, 3]),
    ],
)
def test_a_trial_that_would_stay_pending_is_refused(
    strategy, bundle_cpus, fitting_nodes, other_nodes
):
    request = PlacementGroupFactory([{"CPU": cpus} for cpus in bundle_cpus], strategy)
    check_resources(request, [{"CPU": cpus} for cpus in fitting_nodes])
    with pytest.raises(InputError, match=f"placement_strategy: {strategy}"):
        check_resources(request, [{"CPU": cpus} for cpus in other_nodes])


def test_a_resumed_run_keeps_the_scheduler_options_that_are_not_given():
    record_scheduler(run := Path(), "ASHA", {"max_t": 9, "mode": "min"})
    assert choose_scheduler(run, None, {"max_t": 18}) == ("ASHA", {"max_t": 18, "mode": "min"})
    assert choose_scheduler(run, "FIFO", {}) == ("FIFO", {})
