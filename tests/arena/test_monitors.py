import numpy as np
import pytest

import combatrl
from combatrl import InputError
from combatrl.jit.devices import move_to_device, to_numpy
from combatrl.jit.testing import emulate_cuda
from combatrl.ltlf import compile_formula

PURSUIT, HUNT = "combatrl/Pursuit-v0", "combatrl/StagHunt-v0"


def test_verdicts_equal_trace_semantics_and_shaping_sums_to_zero():
    formulas = {
        "player_0": "G(intruder_in_gap -> WX !goal_reached)",
        "player_1": "!collision U (intruder_in_gap & X F intruder_in_gap)",
        "player_2": "F(goal_reached & last) <-> F collision",
    }
    options = {"objective": formulas, "max_steps_per_episode": 25, "shaping": True}
    batch = combatrl.make_batch(PURSUIT, 16, seed=0, **options)
    batch.reset()
    traces, verdicts = [[] for _ in range(16)], []
    for actions in np.random.default_rng(0).integers(0, 5, (200, 16, 3)):
        step = batch.step(actions)
        assert not step.truncated.any()
        for env_index, trace in enumerate(traces):
            trace.append(batch.game.get_true_labels(env_index))
        for row, env_index in enumerate(step.finished.env_indices if step.finished else ()):
            expected = [
                compile_formula(text).accepts(traces[env_index]) for text in formulas.values()
            ]
            assert step.finished.outcomes[row, :, 0].tolist() == expected
            assert step.finished.returns[row] == pytest.approx(np.float64(expected))
            verdicts.append(expected)
            traces[env_index] = []
    assert ((np.mean(verdicts, 0) > 0) & (np.mean(verdicts, 0) < 1)).all()


def test_finished_episode_gets_no_further_reward():
    batch = combatrl.make_batch(
        HUNT, 2, autoreset=False, objective="F both_stag", stop_when_decided=True
    )
    batch.reset()
    rewards = [batch.step([[1, 1], [0, 0]]).rewards[:, 0].tolist() for _ in range(2)]
    assert (rewards, batch.running.tolist()) == ([[1, 0], [0, 0]], [False, True])


def test_reward_config_weights_verdict_shaping_and_handcrafted_components():
    weights = {"native": 0.1, "verdict": 10, "shaping": 0, "Handshake": 2}
    options = {"objective": "shhandshakeconstraint", "max_moves": 2, "reward_config": weights}
    batch = combatrl.make_batch(HUNT, 1, **options)
    batch.reset()
    batch.step([[0, 0]])
    component_returns = dict(
        zip(batch.component_names, batch.step([[1, 1]]).finished.components[0, 0], strict=True)
    )
    assert component_returns == pytest.approx(
        {"native": 0.7, "verdict": 10, "shaping": 0, "handshake": 2}
    )


def test_observations_are_independent_of_other_agents_policy_types():
    objective = {"player_0": "F goal_reached", "*": "X X collision"}
    all_learners = combatrl.make_batch(PURSUIT, 4, seed=1, objective=objective)
    seats = {"player_0": "left", "player_1": "down", "player_2": "learner"}
    one_learner = combatrl.make_batch(PURSUIT, 4, seed=1, objective=objective, seats=seats)
    assert (all_learners.reset()[0][:, 2:] == one_learner.reset()[0]).all()
    for _ in range(30):
        actual, expected = one_learner.step([1] * 4), all_learners.step([[0, 3, 1]] * 4)
        assert (expected.observations[:, 2:] == actual.observations).all()
        assert (expected.rewards[:, 2:] == actual.rewards).all()


@pytest.mark.parametrize(
    ("env_id", "keys", "message"),
    [
        (PURSUIT, {"objective": "PEClasicConstraint"}, "Did you mean 'PEClassicConstraint'"),
        (PURSUIT, {"objective": "G !colision"}, "objective: player_0: unknown label 'colision'"),
        (PURSUIT, {"objective": "F {o}_won"}, "exactly two agents"),
        (PURSUIT, {"objective": {"player_0": "true"}}, "no formula for player_1, player_2"),
        (PURSUIT, {"objective": {"p": None}}, "put formulas in quotes"),
        (PURSUIT, {"stop_when_decided": True}, "does nothing without an `objective`"),
        (HUNT, {"reward_config": {"verdict": 1}}, "unknown reward component 'verdict'"),
        (HUNT, {"seats": {"*": "stagg"}}, "Did you mean 'stag'"),
        ("combatrl/Combat-v0", {"objective": "F won"}, "Did you mean '{p}_won'"),
        ("combatrl/Combat-v0", {"objective": {"team1_*": "true"}}, "no formula for team0_ranged"),
    ],
)
def test_invalid_objective_error_names_the_cause(env_id, keys, message):
    with pytest.raises(InputError, match=message):
        combatrl.make_batch(env_id, 1, **keys)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_counterfactual_transitions_leave_the_episode_unchanged(device):
    """The patrol's states 0 to 3 wait for a, b, c and d. State 4 accepts, and 5 has failed."""
    env_config = {"objective": {"reward_machine": "office_world/patrol.rm"}, "shaping": True}
    with emulate_cuda():
        batch = combatrl.make_batch("combatrl/OfficeWorld-v0", 1, device=device, **env_config)
        batch.reset()
        rows = [
            (0, "d", False),
            (1, "b", False),
            (3, "d", False),
            (3, "plant", False),
            (2, "", True),
        ]
        states, letters, is_last_step = zip(*rows, strict=True)
        arrays = (
            np.int32(states)[:, None],
            np.equal.outer(letters, batch.game.label_names),
            np.array(is_last_step),
            *(np.zeros((5, 1), np.int32), np.zeros((5, 1, 3)), np.zeros(5, bool)),
            np.full((5, 1, 9), 7, np.float32),
        )
        *arguments, observations = move_to_device(arrays, device)
        batch.monitors.compute_transitions(*arguments)
        batch.monitors.write_features(arguments[3], observations)
    next_states, components, ended = map(to_numpy, arguments[3:])
    assert next_states.ravel().tolist() == [0, 2, 4, 5, 2]
    assert ended.tolist() == [False, False, True, True, True]
    assert components[:, 0, 1].tolist() == [0, 0, 1, 0, 0]
    assert components[:, 0, 2] == pytest.approx([0.0729, 0, 1, 1, 0.9])
    assert to_numpy(observations)[1, 0].tolist() == [7, 7, 0, 0, 1, 0, 0, 0, 7]
    assert not batch.monitors.states.any()
