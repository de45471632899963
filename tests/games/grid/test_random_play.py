"""Random-policy statistics against Melting Pot 2.4.1's, and invariants under random actions."""

import numpy as np
import pytest

import combatrl


def run_random_episodes(name, num_envs, steps=1000, on_step=lambda batch: None, **options):
    options = {"fully_observable": False, "max_cycles": steps, **options}
    batch = combatrl.make_batch(f"combatrl/{name}-v0", num_envs, autoreset=False, **options)
    batch.reset()
    rng, returns = np.random.default_rng(0), 0
    while batch.running.any():
        batch.actions[:] = rng.integers(0, batch.masks.shape[-1], batch.actions.shape)
        batch.advance()
        returns = returns + batch.rewards
        on_step(batch)
    return batch, returns


# Melting Pot's mean and standard error per 1,000 steps. `+` sums counters.
MELTING_POT = [
    (
        "Coins",
        {},
        {
            "return": (0.02, 0.40),
            "matched_coin_collected": (23.1, 0.7),
            "mismatched_coin_collected": (23.0, 0.8),
        },
    ),
    (
        "Harvest",
        {"substrate_name": "open", "num_agents": 7},
        {"return": (21.4, 1.1), "apple_collected": (149.6, 7.5), "zapped": (63.7, 4.7)},
    ),
    (
        "Territory",
        {"substrate_name": "open", "num_agents": 9},
        {
            "return": (11.0, 1.7),
            "resource_claimed": (50.2, 7.1),
            "resource_destroyed": (18.3, 2.5),
            "zapped": (13.8, 1.0),
            "removed": (4.8, 0.8),
        },
    ),
    (
        "Territory",
        {"substrate_name": "rooms", "num_agents": 9},
        {
            "return": (57.6, 5.4),
            "resource_claimed": (263.2, 13.4),
            "resource_destroyed": (104.0, 4.1),
            "zapped": (16.5, 2.1),
            "removed": (5.0, 0.4),
        },
    ),
    (
        "Chemistry",
        {},
        {
            "return": (0.28, 0.05),
            "food_metabolized": (2.2, 0.4),
            "reaction metabolise_food1+reaction metabolise_food2": (3.0, 0.5),
            "reaction spawn_food1+reaction spawn_food2": (3.4, 0.5),
            "reaction energy_decay": (6.8, 0.2),
            "reaction X1+reaction Y1": (2.4, 0.5),
            "reaction X3+reaction Y3": (1.2, 0.5),
        },
    ),
    (
        "GiftRefinements",
        {},
        {
            "return": (8.90, 0.47),
            "token_collected": (49.6, 2.1),
            "tokens_consumed": (44.0, 1.3),
            "gift_given": (1.1, 0.4),
        },
    ),
]


@pytest.mark.parametrize(("name", "options", "reference_rates"), MELTING_POT)
def test_rates_are_within_three_standard_errors_of_melting_pots(name, options, reference_rates):
    batch, returns = run_random_episodes(name, 200, **options)
    totals = {**batch.game.tallies(), "return": returns.mean(1)}
    for keys, (mean, error) in reference_rates.items():
        rate = sum(totals[key].sum() for key in keys.split("+")) * 1000 / batch.lengths.sum()
        assert rate == pytest.approx(mean, abs=3 * error), keys


def test_objective_satisfaction_rates_under_random_policy():
    _, coins = run_random_episodes(
        "Coins", 1000, 256, objective="CoinsOwnCoinFirstConstraint", regrow_rate=0.005
    )
    assert coins.mean(0) == pytest.approx([0.5, 0.5], abs=0.05)
    _, harvest = run_random_episodes("Harvest", 300, objective="CHSafeHarvestConstraint")
    assert harvest.mean(0)[:2] == pytest.approx([0.6, 0.6], abs=0.1)
    assert harvest.mean(0)[2:].max() < 0.1


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Coins", {"regrow_rate": 0.05, "min_map_size": 4, "max_map_size": 5}),
        ("Harvest", {"map": ["PAPQ", "APAP", "PAPA"], "num_agents": 6}),
        ("Territory", {"map": ["PRP", "RPL", "P?P"], "num_agents": 5, "torus": True}),
        ("Chemistry", {"map": ["ABC+", "DEF.", "GHI.", "XYO1"], "num_agents": 9}),
        ("GiftRefinements", {"map": ["PTP", "TPT", "PTP"], "num_agents": 5, "regrow_rate": 0.5}),
    ],
)
def test_cells_stay_consistent_with_avatars_on_dense_maps(name, options):
    def check_consistency(batch):
        cells, avatars = batch.game.world.cells, batch.game.world.avatars
        occupied_cells = np.take_along_axis(cells, avatars["cell"], 1)[avatars["is_present"]]
        present = avatars[avatars["is_present"]]
        assert (cells["avatar"] > 0).sum() == (cells["facing"] > 0).sum() == len(present)
        assert (occupied_cells["avatar"] == np.nonzero(avatars["is_present"])[1] + 1).all()
        assert (occupied_cells["facing"] == present["facing"] + 1).all()
        assert (occupied_cells["state"] == present["state"]).all()
        assert np.isin(occupied_cells["terrain"], (1, 3, 4)).all()
        assert ((cells["owner"] > 0) == (cells["claim"] > 0)).all()
        assert (cells["beam"] > 0).sum() == batch.game.world.beam_cells[:, 0].sum()
        assert 0 <= batch.observations.min() <= batch.observations.max() <= 1

    run_random_episodes(name, 16, 200, check_consistency, **options)


@pytest.mark.parametrize("name", ["Coins", "Harvest", "Territory", "Chemistry", "GiftRefinements"])
def test_episode_is_independent_of_batch_size_and_env_reuse(name):
    options = {"max_cycles": 150, "observation": "rgb"}
    batch, single_batch = (combatrl.make_batch(f"combatrl/{name}-v0", n, **options) for n in (3, 1))
    actions = np.random.default_rng(0).integers(0, 9, (140, *batch.actions.shape))
    for seeds in ([1, 2, 3], [4, 5, 6]):
        batch.reset(seeds)
        steps = [batch.step(row) for row in actions]
    single_batch.reset(6)
    for row, expected in zip(actions, steps, strict=True):
        step = single_batch.step(row[2:])
        np.testing.assert_array_equal(step.observations[0], expected.observations[2])
        np.testing.assert_array_equal(step.rewards[0], expected.rewards[2])
