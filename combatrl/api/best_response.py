"""Trains best responses to frozen policies: for `verify`, and attackers for `best-response`."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from combatrl.algorithms.population.attacker import AttackerConfig
from combatrl.algorithms.ppo.algorithm import BatchedPPOConfig
from combatrl.arena.assignment import Player, PolicyAssignment
from combatrl.arena.objective import SHAPING, VERDICT
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.seat_map import LEARNER, PlayerLoader, match_agent_patterns, split_entry
from combatrl.envs.registry import find_env_id
from combatrl.evaluation.policy_selection import AssignedEnv
from combatrl.experiments.process_state import use_worker_defaults
from combatrl.policies.files import save_policy
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.storage.run_layout import POLICIES
from combatrl.system.global_generators import preserve_global_generators

#: Training stops between iterations, so this bounds how far it exceeds its budget.
_MAX_ITERATION_COUNT = 50
#: An attacker that starts from scratch has at least these layers, however small the policy is.
_MIN_ATTACKER_HIDDENS = [128, 128]
#: A small budget gets smaller batches, so that it allows this many updates.
_MIN_UPDATE_COUNT = 256
_ATTACKER_STEPS_PER_ENV, _MIN_ATTACKER_ENVS, _MAX_ATTACKER_ENVS = 32, 32, 256


def train_best_response(
    assigned: AssignedEnv, assignment: PolicyAssignment, steps: int, seed: int, agent_id: str
) -> Player:
    """Train `agent_id`. `assignment` is `assigned.assign_all_learners()`.

    Training starts from the agent's PPO network if it has one, and otherwise from scratch.
    """
    env_id, config, entry, _ = assigned
    current, *_ = assignment.candidates[agent_id]
    weights = {**dict.fromkeys(config.weights, 0), VERDICT: 1, SHAPING: 1}
    overrides: dict[str, Any] = {"reward_config": weights}
    if config.default_seats:
        overrides["seats"] = _replace_learners(config, entry) | {agent_id: LEARNER}
    settings: dict[str, Any] = {
        # Discounting would change the objective.
        "gamma": 1,
        "lr": [[0, 1e-3], [steps, 0]],
        "entropy_coeff": [[0, 0.01], [steps, 0]],
        "num_envs_per_env_runner": 256,
        "train_batch_size_per_learner": 8192,
        "minibatch_size": 1024,
        "min_sample_timesteps_per_iteration": steps,
    }
    if layers := get_layer_settings(current):
        settings |= {"initial_weights": current.directory, "model_config": layers}
    training_config = _load_training_env(config, overrides, current if layers else None)
    with _build_algorithm(BatchedPPOConfig, env_id, training_config, seed, settings) as algorithm:
        algorithm.train()
        network = algorithm.get_trained_policy().network
    (learner,) = (
        player
        for player in training_config.build_assignment().candidates[agent_id]
        if player.learns
    )
    # Against fixed policies a deterministic best response exists, so it acts greedily.
    num_features = len(training_config.feature_names)
    return Player("deviation", script=learner.script, actor=network, num_features=num_features)


class AttackerTrainer:
    """Trains the team with index `side_index` to beat the frozen policy `entry`.

    Training starts from the weights of the entry `source`, or from scratch if that is None.
    """

    def __init__(self, config: EnvConfig, entry: str, side_index: int, source: str | None) -> None:
        self._config, self._is_from_scratch, loader = config, not source, PlayerLoader(config)
        self._seats = dict.fromkeys(config.all_agent_ids, entry)
        #: By the learner's name, the player whose layers it takes.
        self._players: dict[str, Player] = {}
        # Agents share a learner if they share their spaces and that player.
        names: dict[tuple[Player, str], str] = {}
        for agent_id in config.team_agent_ids[side_index]:
            player = loader.load_player(source or entry, agent_id)
            key = player, repr(config.get_space_descriptions(agent_id))
            name = names.setdefault(key, f"attacker_{len(names)}")
            self._seats[agent_id], self._players[name] = f"{LEARNER}:{name}", player
        self._first_player, *_ = self._players.values()
        self._layers = get_layer_settings(self._first_player)

    def train_attacker(self, steps: int, seed: int, directory: Path) -> dict[str, Any]:
        """Save the attacker in `directory`. Return its `env_steps`, and its `curve` of gains."""
        config, settings, curve = self._config, self._choose_settings(steps), []
        source = None if self._is_from_scratch else self._first_player
        # The policy may have trained with weights that favour a draw. An external env's rewards
        # may mislead, so only an attacker that starts from scratch gets them.
        weights = dict.fromkeys(config.weights, 0.0)
        if not (source and config.is_external):
            weights |= config.game_class.default_weights
        overrides = {"seats": self._seats, "reward_config": weights}
        training_config = _load_training_env(config, overrides, source)
        env_id = find_env_id(config)
        with _build_algorithm(AttackerConfig, env_id, training_config, seed, settings) as algorithm:
            while algorithm.env_steps < steps:
                metrics = algorithm.train()["env_runners"]
                if not math.isnan(gain := metrics["win_rate"] - metrics["loss_rate"]):
                    curve.append([algorithm.env_steps, gain])
            for name in self._players:
                critic = algorithm.get_module(name).get_critic_modules()
                save_policy(algorithm.get_trained_policy(name), directory / POLICIES / name, critic)
            return {"env_steps": algorithm.env_steps, "curve": curve}

    def _choose_settings(self, steps: int) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "lr": [[0, 1e-3], [steps, 1e-4]],
            "min_sample_timesteps_per_iteration": steps // _MAX_ITERATION_COUNT,
        }
        if self._is_from_scratch:
            layers = self._layers or {}
            hiddens = max(layers.get("fcnet_hiddens", []), _MIN_ATTACKER_HIDDENS, key=sum)
            settings["model_config"] = layers | {"fcnet_hiddens": hiddens}
        else:
            directories = {name: player.directory for name, player in self._players.items()}
            settings |= {"initial_weights": directories, "model_config": self._layers}
        if not self._config.action_layout.continuous_count:
            settings["entropy_coeff"] = [[0, 0.015], [steps, 0.001]]
        # An external env's defaults make many updates for each of its slow steps.
        if not self._config.is_external:
            env_count = steps // (_MIN_UPDATE_COUNT * _ATTACKER_STEPS_PER_ENV)
            env_count = min(max(env_count, _MIN_ATTACKER_ENVS), _MAX_ATTACKER_ENVS)
            settings |= {
                "num_envs_per_env_runner": env_count,
                "train_batch_size_per_learner": env_count * _ATTACKER_STEPS_PER_ENV,
                "minibatch_size": env_count * _ATTACKER_STEPS_PER_ENV // 16,
                "num_epochs": 1,
            }
        return settings


@contextmanager
def _build_algorithm(
    config_class: type[BatchedPPOConfig],
    env_id: str,
    config: EnvConfig,
    seed: int,
    settings: Mapping[str, Any],
) -> Iterator[Any]:
    """Yield an algorithm that runs in this process, and leaves its global state unchanged."""
    content = {**settings, "env": env_id, "env_config": config.to_dict(), "seed": seed % (1 << 31)}
    with preserve_global_generators(), use_worker_defaults(num_cpus=1):
        algorithm = config_class.from_dict(content).build_algo()
        algorithm.issues_stall_warning = False
        try:
            yield algorithm
        finally:
            algorithm.stop()


def get_layer_settings(player: Player) -> dict[str, Any] | None:
    """Return the `model_config` with which PPO can start from `player`, if there is one."""
    actor = player.actor
    if player.directory and type(actor) is ActorNetwork and not actor.architecture.outputs_q_values:
        # This includes the default values, because an external env has other defaults.
        return actor.architecture.model_dump(mode="json", exclude={"max_seq_len"})
    return None


def _load_training_env(
    config: EnvConfig, overrides: Mapping[str, Any], source: Player | None
) -> EnvConfig:
    """`source` is the player whose weights training starts from. It determines the features."""
    if source and source.num_features != len(config.feature_names):
        overrides = {**overrides, "temporally_extended": False}
    return config.load(config.without_recording(), overrides)


def _replace_learners(config: EnvConfig, entry: str) -> dict[str, dict[str, float]]:
    """Return the `seats` map by agent id, with `entry` in place of every learner."""
    seats = config.default_seats if config.seats is None else config.seats
    loader = PlayerLoader(config)
    pools: dict[str, dict[str, float]] = {}
    for agent_id, pattern in match_agent_patterns(seats, config.all_agent_ids).items():
        pool = pools[agent_id] = {}
        for member, weight in seats[pattern].items():
            if (player := loader.load_player(member, agent_id)).learns:
                directory = loader.load_player(entry, agent_id, player.name).directory
                member = f"{split_entry(entry)[0]}:{directory}" if directory else entry
            pool[member] = pool.get(member, 0) + weight
    return pools
