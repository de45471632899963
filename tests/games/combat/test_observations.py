import numpy as np
import pytest

import combatrl
from combatrl.envs import FEATURE_NAMES


def get_features(env):
    return dict(zip(FEATURE_NAMES, env.arena.observations[0, 0].tolist(), strict=True))


def test_feature_values_in_2v2_scenario(env_of):
    env = env_of(
        me=(0, "ranged_dps", 20, 15),
        pal=(0, "support", 20, 45, "defensive"),
        far=(1, "tank", 80, 15, "defensive"),
        near=(1, "ranged_dps", 20, 30, "defensive"),
    )
    nonzero_features = {
        **{"self_hp_norm": 1, "self_x_norm": 0.2, "self_y_norm": 0.25, "role_ranged_dps": 1},
        **{"ally_alive": 1, "ally_rel_y": 0.5, "ally_distance": 0.3, "ally_hp_norm": 1},
        **{"ally_role_support": 1, "ally_threat_indicator": 1},
        **{"enemy1_alive": 1, "enemy1_rel_y": 0.25, "enemy1_distance": 0.15, "enemy1_hp_norm": 1},
        **{"enemy1_role_ranged_dps": 1, "enemy1_in_attack_range": 1},
        **{"enemy2_alive": 1, "enemy2_rel_x": 0.6, "enemy2_distance": 0.6, "enemy2_hp_norm": 1},
        **{"enemy2_role_tank": 1, "wall_left_norm": 0.2, "wall_right_norm": 0.8},
        **{
            "wall_bottom_norm": 0.75,
            "wall_top_norm": 0.25,
            "center_rel_x": 0.3,
            "center_rel_y": 0.25,
        },
        **{"nearest_enemy_distance": 0.15, "nearest_ally_distance": 0.3, "attack_ready_flag": 1},
    }
    assert len(set(FEATURE_NAMES)) == 49
    assert get_features(env) == pytest.approx(dict.fromkeys(FEATURE_NAMES, 0) | nonzero_features)


def test_empty_slot_is_zero_except_distance(env_of):
    features = get_features(env_of(me=(0, "tank", 0, 0), foe=(1, "tank", 100, 60, "defensive")))
    empty = {
        name: value
        for name, value in features.items()
        if name.startswith(("ally_", "enemy2_")) and value
    }
    assert empty == {"ally_distance": 1, "enemy2_distance": 1}
    assert features["enemy1_distance"] == features["nearest_ally_distance"] == 1


def test_two_enemy_slots_prioritize_living_units(env_of):
    env = env_of(
        me=(0, "ranged_dps", 0, 0),
        a=(1, "support", 17, 0, "defensive"),
        b=(1, "tank", 0, 50, "protector"),
        c=(1, "ranged_dps", 0, 55, "protector"),
        decision_interval_ticks=1,
    )
    assert (get_features(env)["enemy1_role_support"], get_features(env)["outnumbered_flag"]) == (
        1,
        1,
    )
    env.arena.game.units["hp"][0, 0] = 10
    env.step(9)
    features = get_features(env)
    assert (features["enemy1_role_tank"], features["enemy2_role_ranged_dps"]) == (1, 1)
    assert (features["self_attack_cd_norm"], features["attack_ready_flag"]) == (1, 0)


def test_slots_stay_sorted_through_moves_deaths_and_resets():
    """The sort starts from the previous step's order, which must not affect its result."""
    seats = {"team0_*": "learner", "team1_*": "aggressive"}
    options = {"simulation_config_path": "mvp_5v5_elimination.yaml", "decision_interval_ticks": 20}
    batch = combatrl.make_batch("combatrl/CombatTeams-v0", 3, seats=seats, **options)
    batch.reset()
    columns = [batch.feature_names.index(f"enemy{slot}_rel_y") for slot in range(1, 6)]
    death_count = episode_count = 0
    for actions in np.random.default_rng(0).choice([1, 2, 4, 9, 9], size=(100, 3, 5)):
        egos, enemies = batch.game.units[:, :5, None], batch.game.units[:, None, 5:]
        dx, dy = enemies["x"] - egos["x"], enemies["y"] - egos["y"]
        is_dead = np.broadcast_to(~enemies["alive"], dx.shape)
        order = np.lexsort((np.sqrt(dx * dx + dy * dy), is_dead))
        expected = np.take_along_axis(dy, order, 2) / 60
        assert np.array_equal(batch.observations[..., columns], expected.astype(np.float32))
        batch.step(actions)
        death_count, episode_count = death_count + is_dead.sum(), episode_count + batch.ended.sum()
    assert death_count > 0
    assert episode_count >= 3
