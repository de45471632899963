from collections import Counter

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

import combatrl
from combatrl import InputError
from combatrl.envs import CombatRLGymEnv, CombatTeamsConfig
from combatrl.validation.errors import SettingWarning

TEAMS = "combatrl/CombatTeams-v0"
CONTROLLED, ALLY, ENEMY_RANGED, ENEMY_TANK = (
    "team0_ranged_dps_0",
    "team0_tank_0",
    "team1_ranged_dps_0",
    "team1_tank_0",
)


def list_candidate_names(seats):
    candidates = CombatTeamsConfig.load(None, {"seats": seats}).build_assignment().candidates
    return [
        [player.name for player in candidates[agent_id]]
        for agent_id in (CONTROLLED, ALLY, ENEMY_RANGED, ENEMY_TANK)
    ]


@pytest.mark.filterwarnings("ignore:options has no effect")
@pytest.mark.parametrize("name", ["2v2", "2v2_mixed", "3v3", "5v5"])
def test_pettingzoo_api_and_seed_tests_pass(name):
    def make_env():
        return combatrl.make_parallel(TEAMS, env_file=f"configs/env/teams_{name}.yaml")

    parallel_api_test(make_env())
    parallel_seed_test(make_env)


def test_one_learner_episode_equals_the_single_agent_env():
    single = CombatRLGymEnv("gym_2v2_generalization_ranged.yaml")
    seats = {
        CONTROLLED: "learner",
        ALLY: "protector",
        ENEMY_RANGED: "aggressive",
        ENEMY_TANK: "random",
    }
    teams = combatrl.make_parallel(TEAMS, seats=seats)
    assert np.array_equal(teams.reset(seed=4)[0][CONTROLLED], single.reset(seed=4)[0])
    while teams.agents:
        *expected, info = single.step(4)
        *actual, infos = teams.step({CONTROLLED: 4})
        assert all(
            np.array_equal(part[CONTROLLED], value)
            for part, value in zip(actual, expected, strict=True)
        )
        assert infos[CONTROLLED]["reward_components"] == info["reward_breakdown"]["components"]


def test_every_unit_is_observed_in_5v5():
    env = combatrl.make_parallel(TEAMS, env_file="teams_5v5.yaml")
    observations, _ = env.reset(seed=0)
    units, names = env.arena.game.units[0], env.config.feature_names
    assert len(set(names)) == env.observation_space(CONTROLLED).shape[0] == 10 + 9 * 9 + 12
    for index, agent in enumerate(env.agents):
        features = dict(zip(names, observations[agent], strict=True))
        slots = [name.removesuffix("_alive") for name in names if name.endswith("_alive")]
        offsets = sorted(
            (round(features[f"{slot}_rel_x"] * 100, 2), round(features[f"{slot}_rel_y"] * 60, 2))
            for slot in slots
        )
        others = np.delete(units, index)
        expected = np.column_stack(
            [others["x"] - units["x"][index], others["y"] - units["y"][index]]
        )
        assert np.allclose(offsets, sorted(expected.round(2).tolist()), atol=0.02)


def test_dead_unit_stays_in_agents_and_gets_the_result_once(scenario_of):
    scenario = scenario_of(
        a=(0, "support", 50, 30), b=(0, "ranged_dps", 5, 5), x=(1, "support", 52, 30)
    )
    env = combatrl.make_parallel(
        TEAMS, scenario=scenario, spawn_randomization=None, seats={"?": "learner"}
    )
    _, infos = env.reset()
    wins, steps_dead = Counter(), 0
    while env.agents:
        assert env.agents == ["a", "b", "x"]
        is_dead = infos["a"]["action_mask"].sum() == 1
        steps_dead += is_dead
        in_range = (
            np.hypot(
                *np.subtract(
                    *(env.arena.game.units[["x", "y"]][0, index].tolist() for index in (1, 2))
                )
            )
            < 18
        )
        _, _, terminated, _, infos = env.step(
            {"x": 9, "b": 9 if in_range else 8 if steps_dead % 2 else 4 * is_dead}
        )
        wins.update(
            {agent: info["reward_components"]["win_bonus"] for agent, info in infos.items()}
        )
    assert steps_dead > 10
    assert (dict(wins), terminated) == ({"a": 1, "b": 1, "x": 0}, dict.fromkeys("abx", True))
    assert (infos["a"]["outcome"]["win"], infos["a"]["outcome"]["win_alive"]) == (True, False)


def test_agent_id_then_longest_pattern_takes_precedence():
    seats = {
        "*": "random",
        "TEAM1_*": "profiled:kiter:balanced",
        ENEMY_TANK: ["learner:x", "kiter"],
    }
    assert list_candidate_names(seats) == [
        ["random"],
        ["random"],
        ["profiled:kiter:balanced"],
        ["x", "kiter"],
    ]
    assert list_candidate_names(None) == [["team0"], ["team0"], ["team1"], ["team1"]]
    with pytest.warns(SettingWarning, match=r"seats\.\*"):
        list_candidate_names({"*": "random", "team0*": "learner", "team1*": "kiter"})


def test_weighted_pool_is_sampled_once_per_episode():
    batch = combatrl.make_batch(
        TEAMS, 4000, seats={"*": "learner", ENEMY_TANK: {"kiter": 3, "random": 1}}
    )
    batch.reset()
    player_indices = batch.game.seating.copy()
    names = [batch.seating.players[index].name for index in player_indices[:, 3]]
    assert names.count("kiter") == pytest.approx(3000, abs=90)
    for _ in range(5):
        batch.step(np.zeros((4000, 3), int))
    assert np.array_equal(batch.game.seating, player_indices)


def test_episode_agents_are_the_sampled_learners():
    env = combatrl.make_parallel(
        TEAMS, seats={"team0_*": ["learner", "kiter"], "team1_*": "random"}
    )
    lineups = {tuple(env.reset()[0]) for _ in range(50)}
    assert lineups == {(CONTROLLED,), (ALLY,), (CONTROLLED, ALLY)}


@pytest.mark.parametrize("env_id", [TEAMS, "combatrl/Combat-v0"])
def test_saved_run_entry_acts_as_its_policy(stored_run, env_id):
    seats = {ALLY: f"run:{stored_run}", CONTROLLED: "learner", "team1_*": "aggressive"}
    batch, policy = combatrl.make_batch(env_id, 20, seats=seats), combatrl.load_policy(stored_run)
    batch.reset()
    assert batch.agent_ids == (CONTROLLED,)
    actions_taken = set()
    for _ in range(200):
        expected = policy.act(batch.game.observations[:, 1], batch.game.masks[:, 1])
        ended = batch.step(np.zeros(20, int)).finished
        assert ended or np.array_equal(batch.game.units["action"][:, 1], expected)
        actions_taken |= set(expected)
    assert len(actions_taken) > 1


@pytest.mark.parametrize(
    ("seats", "message"),
    [
        (
            {"team0_*": "learner", ENEMY_RANGED: "kiter"},
            f"seats: no policy is assigned to {ENEMY_TANK}.",
        ),
        ({"*": "learner", "team1_tank": "kiter"}, f"Did you mean '{ENEMY_TANK}'?"),
        ({"*": "learner", "team0*": "kiter", "*tank_*": "random"}, f"both match {ALLY}"),
        ({"*": "learnr:x"}, "Did you mean 'learner'?"),
        ({"*": "learner:../x"}, "a learner's name"),
        ({"*": ["learner", "kitter"]}, "Did you mean 'kiter'?"),
        ({"*": {"learner": 0}}, "greater than 0"),
        ({"*": "run:nowhere"}, "nowhere: no such directory"),
        ({"*": 3}, "should be a player"),
    ],
)
def test_invalid_seats_error_names_the_entry(seats, message):
    with pytest.raises(InputError) as error:
        list_candidate_names(seats)
    assert message in str(error.value)


def test_incompatible_saved_policy_error_names_the_entry(stored_run):
    with pytest.raises(
        InputError, match=r"team1_\*: .*run_format_1: .* 49 features, and this env has 67"
    ):
        combatrl.make_batch(
            TEAMS,
            1,
            env_file="teams_3v3.yaml",
            seats={"*": "learner", "team1_*": f"run:{stored_run}"},
        )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seats": {"*": "learner:x"}}, "a second learner needs"),
        ({"seats": {"*": "kiter", CONTROLLED: "kiter"}}, "is the controlled agent"),
        ({"seats": {"*": "kiter"}, "teammate_policy_id": "random"}, "one or the other"),
    ],
)
def test_single_agent_env_requires_exactly_one_learner(keys, message):
    with pytest.raises(InputError, match=message):
        CombatRLGymEnv(**keys)
