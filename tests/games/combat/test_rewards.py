import pytest

from combatrl.games.combat.rewards import DEFAULT_WEIGHTS

ALL_ONE = dict.fromkeys(DEFAULT_WEIGHTS, 1)
RIGHT, ATTACK = 4, 9


def step_reward_components(env, action, **hp):
    for agent_id, value in hp.items():
        env.arena.game.units["hp"][0, env.match.agent_ids.index(agent_id)] = value
    _, reward, _, _, info = env.step(action)
    components = info["reward_breakdown"]["components"]
    assert list(components) == list(DEFAULT_WEIGHTS)
    assert (
        reward
        == info["reward_breakdown"]["total_reward"]
        == pytest.approx(sum(components.values()))
    )
    assert components.pop("time_penalty") == -0.001
    return pytest.approx({name: value for name, value in components.items() if value})


def test_reward_components_of_winning_attack(env_of):
    env = env_of(
        me=(0, "ranged_dps", 50, 30), foe=(1, "tank", 65, 30, "defensive"), reward_config=ALL_ONE
    )
    assert step_reward_components(env, ATTACK, foe=4) == {
        "win_bonus": 1,
        "damage_dealt": 0.04,
        "attack_landed_bonus": 1,
    }


def test_reward_components_of_loss_with_ally_death(env_of):
    env = env_of(
        me=(0, "tank", 50, 30),
        pal=(0, "tank", 50, 50, "protector"),
        x=(1, "ranged_dps", 65, 30, "kiter"),
        y=(1, "ranged_dps", 65, 50, "kiter"),
        reward_config=ALL_ONE,
    )
    assert step_reward_components(env, 0, me=6, pal=6) == {
        "loss_penalty": -1,
        "damage_taken_penalty": -0.04,
        "death_penalty": -0.5,
        "ally_death_penalty": -0.25,
    }


def test_shaping_terms(env_of):
    env = env_of(
        me=(0, "ranged_dps", 50, 5), foe=(1, "tank", 68.5, 5, "defensive"), reward_config=ALL_ONE
    )
    assert step_reward_components(env, RIGHT) == {
        "approach_reward": 0.6,
        "attack_range_bonus": 1,
        "edge_penalty": -1,
    }


def test_shaping_defaults_to_zero_and_weight_scales_one_component(env_of):
    env = env_of(
        me=(0, "ranged_dps", 50, 5),
        foe=(1, "tank", 60, 5, "defensive"),
        reward_config={"invalid_action_penalty": 3},
    )
    assert step_reward_components(env, 10) == {"invalid_action_penalty": -0.06}
    assert step_reward_components(env, ATTACK) == {"damage_dealt": 0.1}
