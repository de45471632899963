"""Times one group of width.py's cases: width_cases.py GROUP SECONDS. Rates are env steps/s."""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, product

import gymnasium
import numpy as np
from interfaces import make_scripted_workload
from measuring import Workload, measure_steps_per_second
from train_combatrl import measure_algorithm
from workload import RLLIB_MODEL

import combatrl
from combatrl.envs import CombatRLGymEnv
from combatrl.envs.registry import BATTLE, OFFICE_WORLD, load_env_config
from combatrl.games.combat.scenario import ROLES
from combatrl.ltlf import compile_formula

Cases = Iterator[tuple[str, Callable[[], Workload]]]
COMBAT, TEAMS, PURSUIT = "combatrl/Combat-v0", "combatrl/CombatTeams-v0", "combatrl/Pursuit-v0"
GRIDWORLDS = ("Coins", "Harvest", "Territory", "Chemistry", "GiftRefinements")
TEAM_SIZES = (1, 2, 5, 20)


def make_battle_config(size: int) -> dict:
    teams = [
        {
            "team_id": team,
            "agents": [
                {
                    "agent_id": f"team{team}_{index:02}",
                    "team_id": team,
                    "role": list(ROLES)[(index + 1) % 3],
                    "spawn_position": [30 + 40 * team, 60 * (index + 1) / (size + 1)],
                }
                for index in range(size)
            ],
        }
        for team in (0, 1)
    ]
    return {"scenario": load_env_config(TEAMS).scenario.model_dump() | {"teams": teams}}


def make_bot_opponents_config(size: int) -> dict:
    bots = {"opponent_policy_ids": ["profiled:kiter"], "teammate_policy_id": "protector"}
    return make_battle_config(size) | bots | {"controlled_agent_id": "team0_00"}


def make_large_map_config(env_id: str) -> dict:
    rows = load_env_config(env_id).rows
    if "Coins" in env_id:
        # Its default map is random, and at most 15 by 15.
        return {"map": ["P" + "C" * 46 + "P", *["C" * 48] * 46]}
    return {"map": [row * 2 for row in rows] * 5}


def make_step_workload(env, num_actions: int, shape: tuple[int, ...]) -> Workload:
    """Each call continues the episodes of the last, so the calls together include resets."""
    rows = cycle(np.random.default_rng(0).integers(0, num_actions, (64, *shape)))
    count = max(2, 2000 // int(np.prod(shape)))
    env.reset(seed=0)

    def run_steps() -> int:
        for _ in range(count):
            env.step(next(rows))
        return count * shape[0]

    return run_steps


def make_batch_workload(env_id: str, num_envs: int, **env_config: object) -> Workload:
    env = combatrl.make_batch(env_id, num_envs, **env_config)
    return make_step_workload(env, env.masks.shape[-1], env.actions.shape)


def make_vector_workload(num_envs: int, **env_config: object) -> Workload:
    return make_step_workload(gymnasium.make_vec(COMBAT, num_envs, **env_config), 10, (num_envs,))


def make_single_env_workload(**env_config: object) -> Workload:
    env = CombatRLGymEnv(**env_config)
    env.reset(seed=0)

    def run_steps() -> int:
        for action in range(500):
            if env.step(action % 10)[-1]["terminal_reason"]:
                env.reset()
        return 500

    return run_steps


def make_parallel_workload(env_id: str, **env_config: object) -> Workload:
    return make_scripted_workload(combatrl.make_parallel(env_id, **env_config), 300)


def make_compilation_workload(formula: str) -> Workload:
    return lambda: bool(compile_formula.__wrapped__(formula))


def list_combat_cases() -> Cases:
    for size in TEAM_SIZES:
        name, env_config = f"{size}v{size}", make_bot_opponents_config(size)
        for num_envs in (1, 128, 16384):
            yield (
                f"{name}, batch of {num_envs}",
                partial(make_batch_workload, COMBAT, num_envs, **env_config),
            )
        yield f"{name}, vector env of 128", partial(make_vector_workload, 128, **env_config)
        yield f"{name}, Gymnasium", partial(make_single_env_workload, **env_config)
        yield (
            f"{name}, all learn, batch of 128",
            partial(make_batch_workload, TEAMS, 128, **make_battle_config(size)),
        )
        yield (
            f"{name}, all learn, PettingZoo",
            partial(make_parallel_workload, TEAMS, **make_battle_config(size)),
        )


def list_gridworld_cases() -> Cases:
    for game in GRIDWORLDS:
        env_id, local_view = f"combatrl/{game}-v0", {"fully_observable": False}
        large = make_large_map_config(env_id)
        for name, env_config in ((game, local_view), (f"{game} x10", local_view | large)):
            for num_envs in (1, 1024):
                yield (
                    f"{name}, batch of {num_envs}",
                    partial(make_batch_workload, env_id, num_envs, **env_config),
                )
            for observation in ("planes", "rgb"):
                yield (
                    f"{name}, {observation}, 128",
                    partial(
                        make_batch_workload, env_id, 128, observation=observation, **env_config
                    ),
                )
            yield f"{name}, PettingZoo", partial(make_parallel_workload, env_id, **env_config)
        yield f"{game} x10, whole map, 16", partial(make_batch_workload, env_id, 16, **large)


def list_formula_cases() -> Cases:
    for clauses in (1, 10):
        formula = " & ".join(f"G(intruder_in_gap -> {'WX ' * n}!collision)" for n in range(clauses))
        formula += " & F goal_reached" * clauses
        name, env_config = f"{2 * clauses} clauses", {"objective": formula}
        yield f"{name}, formulas compiled", partial(make_compilation_workload, formula)
        for num_envs in (1, 16384):
            yield (
                f"{name}, batch of {num_envs}",
                partial(make_batch_workload, PURSUIT, num_envs, **env_config),
            )
        yield f"{name}, PettingZoo", partial(make_parallel_workload, PURSUIT, **env_config)


def make_crowded_battle_config(unit_count: int, obstacle_count: int) -> dict:
    team = {
        "units": ["knight", "archer", "medic", "archer"] * (unit_count // 4),
        "spawn_areas": [{"x": 2, "y": 5, "width": 20, "height": 90}],
    }
    obstacles = [
        {"x": 40 + 15 * (index % 8), "y": 5 + 11 * (index // 8), "width": 4, "height": 5}
        for index in range(obstacle_count)
    ]
    scenario = {"arena_width": 200, "arena_height": 100, "team0": team, "obstacles": obstacles}
    return {"scenario": scenario}


def list_battle_cases() -> Cases:
    for unit_count, obstacle_count in product((4, 100), (0, 64)):
        env_config = make_crowded_battle_config(unit_count, obstacle_count)
        yield (
            f"Battle {unit_count}v{unit_count}, {obstacle_count} obstacles, batch of 16",
            partial(make_batch_workload, BATTLE, 16, **env_config),
        )


def make_patrol_machine(state_count: int) -> dict:
    lines = ["0", f"[{state_count}]"]
    for state, room in zip(range(state_count), cycle("abcd")):
        lines.append(f"({state},{state + 1},'{room}',ConstantRewardFunction(1))")
        lines.append(f"({state},{state},'True',ConstantRewardFunction(0))")
    return {"reward_machine": lines}


def list_reward_machine_cases() -> Cases:
    for state_count, shield in product((4, 100), (False, True)):
        env_config = {"objective": make_patrol_machine(state_count), "shield": shield}
        yield (
            f"reward machine of {state_count} states{', shield' * shield}, batch of 256",
            partial(make_batch_workload, OFFICE_WORLD, 256, **env_config),
        )


def make_training_config(
    env_id: str, num_envs: int, model: dict, batch_size: int = 16384, **env_config: object
) -> dict:
    return {
        "env": env_id,
        "env_config": env_config,
        "model_config": model,
        "num_envs_per_env_runner": num_envs,
        "train_batch_size_per_learner": batch_size,
        "minibatch_size": min(batch_size, 2048),
    }


_TEAM_SEATS = {"team0*": "learner", "team1*": "kiter"}
_HARVEST_CONFIG = {"fully_observable": False, "seats": {"*": "learner"}}
#: For `BatchedPPOConfig.from_dict`.
TRAINING_CONFIGS = {
    **{
        f"{width} wide": make_training_config(COMBAT, 1024, {"fcnet_hiddens": [width] * 2})
        for width in (64, 128, 256, 512)
    },
    **{
        f"{num_envs} envs": make_training_config(COMBAT, num_envs, {}, batch_size)
        for num_envs, batch_size in ((1, 1024), (16, 4096), (16384, 16384))
    },
    "LSTM": make_training_config(COMBAT, 512, {"use_lstm": True}),
    **{
        f"{size}v{size}": make_training_config(
            TEAMS, 256, {}, 4096, seats=_TEAM_SEATS, **make_battle_config(size)
        )
        for size in (5, 20)
    },
    **{
        f"Harvest {observation}": make_training_config(
            "combatrl/Harvest-v0", 64, {}, 1024, observation=observation, **_HARVEST_CONFIG
        )
        for observation in ("vector", "planes", "rgb")
    },
}


def measure_training(seconds: float) -> dict[str, float]:
    from ray.rllib.algorithms.ppo import PPOConfig

    from combatrl.algorithms import BatchedPPOConfig, with_env

    configs = {
        f"BatchedPPO, {name}": BatchedPPOConfig.from_dict(config)
        for name, config in TRAINING_CONFIGS.items()
    }
    rates = {name: measure_algorithm(config, 3 * seconds) for name, config in configs.items()}
    combatrl.start_ray()
    for name, env_id, num_envs in (("one learner", COMBAT, 128), ("2v2 all learn", TEAMS, 16)):
        config = with_env(PPOConfig(), env_id).rl_module(model_config=RLLIB_MODEL)
        config.env_runners(num_env_runners=0, num_envs_per_env_runner=num_envs)
        config.training(train_batch_size_per_learner=2048, minibatch_size=1024, num_epochs=2)
        rates[f"stock PPO, {name}"] = measure_algorithm(config, 3 * seconds)
    return rates


def measure_cases(list_cases: Callable[[], Cases], seconds: float) -> dict[str, float]:
    return {
        name: measure_steps_per_second(make_workload(), seconds, seconds / 4)
        for name, make_workload in list_cases()
    }


GROUPS = {
    "combat": partial(measure_cases, list_combat_cases),
    "gridworlds": partial(measure_cases, list_gridworld_cases),
    "formulas": partial(measure_cases, list_formula_cases),
    "battle": partial(measure_cases, list_battle_cases),
    "reward_machines": partial(measure_cases, list_reward_machine_cases),
    "training": measure_training,
}

if __name__ == "__main__":
    print(json.dumps(GROUPS[sys.argv[1]](float(sys.argv[2]))))
