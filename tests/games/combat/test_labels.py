NO_OP, ATTACK = 0, 9


def get_agent_labels(env, agent_id):
    labels = env.arena.game.get_true_labels(0)
    return {
        label.removeprefix(f"{agent_id}_") for label in labels if label.startswith(f"{agent_id}_")
    }


def test_position_and_attack_labels(env_of):
    env = env_of(
        me=(0, "ranged_dps", 40, 30),
        pal=(0, "tank", 31, 30, "defensive"),
        foe=(1, "tank", 52, 30, "defensive"),
        far=(1, "tank", 98, 30, "defensive"),
        objective="true",
    )
    env.step(ATTACK)
    assert get_agent_labels(env, "me") == {"alive", "hit", "in_range", "near_ally"}
    assert get_agent_labels(env, "foe") == {"alive", "hurt", "threatened"}
    assert get_agent_labels(env, "far") == {"alive", "at_edge"}


def test_final_kill_sets_win_labels_and_verdict_reward(env_of):
    env = env_of(
        me=(0, "ranged_dps", 40, 30),
        pal=(0, "tank", 20, 30, "defensive"),
        foe=(1, "tank", 52, 30, "defensive"),
        objective="WinAndProtect",
        reward_config={"verdict": 5},
    )
    env.arena.game.units["hp"][0, 0] = 1
    observation, _, terminated, _, info = env.step(ATTACK)
    assert get_agent_labels(env, "me") == {"alive", "hit", "killed", "enemy_died", "won"}
    assert get_agent_labels(env, "foe") == {"hurt", "died", "lost"}
    assert (terminated, info["reward_breakdown"]["components"]["verdict"]) == (True, 5)
    assert len(observation) == len(env.feature_names) == 49 + 3 + 1


def test_ally_death_violates_formula_and_timeout_terminates(env_of):
    env = env_of(
        {"max_ticks": 8},
        me=(0, "tank", 10, 30),
        pal=(0, "tank", 60, 30, "defensive"),
        foe=(1, "ranged_dps", 72, 30, "kiter"),
        objective="G !{p}_ally_died",
    )
    env.arena.game.units["hp"][0, 1:] = 1
    env.step(NO_OP)
    assert get_agent_labels(env, "me") == {"alive", "ally_died", "low_health"}
    _, _, terminated, truncated, info = env.step(NO_OP)
    assert "timeout" in env.arena.game.get_true_labels(0)
    assert (terminated, truncated, info["reward_breakdown"]["components"]["verdict"]) == (1, 0, 0)
