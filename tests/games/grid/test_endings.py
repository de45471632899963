import numpy as np
import pytest

import combatrl
from combatrl import envs


@pytest.mark.parametrize(
    ("name", "first_step", "probability"),
    [
        ("Coins", 300, 0.05),
        ("Harvest", 1000, 0.15),
        ("Territory", 1000, 0.2),
        ("GiftRefinements", 1099, 0.2),
    ],
)
def test_stochastic_termination_occurs_every_100_steps(name, first_step, probability):
    options = {"map": ["PP.", "...", "..."], "num_agents": 2, "fully_observable": True}
    batch = combatrl.make_batch(
        f"combatrl/{name}-v0", 1000, autoreset=False, max_cycles=first_step + 150, **options
    )
    batch.reset()
    while batch.running.any():
        batch.advance()
    lengths, counts = np.unique(batch.lengths, return_counts=True)
    assert lengths.tolist() == [first_step, first_step + 100, first_step + 150]
    assert counts[:2] / 1000 == pytest.approx(
        [probability, probability * (1 - probability)], abs=0.035
    )
    is_random_end = batch.lengths < first_step + 150
    np.testing.assert_array_equal(
        [batch.game.terminated, batch.game.truncated], [is_random_end, ~is_random_end]
    )
    batch.game.label(first_step + 150)
    for env_index, reason in (
        (is_random_end.argmax(), "stochastic_termination"),
        (is_random_end.argmin(), "timeout"),
    ):
        assert {*batch.game.get_true_labels(env_index)} - {"all_zappers_ready"} == {
            "terminal",
            reason,
        }


def test_objective_horizon_sets_timeout_label():
    env = envs.CHHarvestConstraint(envs.make_harvest_env(), 2)
    env.reset()
    labels = [env.step({})[-1]["player_0"]["ltlf_true_props"] for _ in range(2)]
    assert labels == [(), ("terminal", "timeout")]
