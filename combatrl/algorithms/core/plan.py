"""Checks that a run's envs, stages, opponents and initial weights are compatible. Needs no Ray."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from combatrl.algorithms.core.episode_metrics import list_metric_names
from combatrl.algorithms.core.settings import EXPLOITER, STAGE_STEPS, TrainingSettings
from combatrl.algorithms.population.exploiter import build_training_assignment
from combatrl.arena.assignment import PolicyAssignment
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.compatibility import check_env_compatibility, check_policy_compatibility
from combatrl.envs.config.run_references import resolve_run_paths
from combatrl.envs.config.seat_map import LEARNER, PlayerLoader, split_entry
from combatrl.envs.feasibility import check_goals_feasible
from combatrl.envs.registry import load_env_config
from combatrl.games.combat.batch import UnitBatch
from combatrl.games.entity_layout import EntityLayout
from combatrl.jit.devices import CUDA, validate_device
from combatrl.ltlf.reward_machine import RewardMachine
from combatrl.policies.networks.architecture import Architecture
from combatrl.policies.plugin_registry import resolve_loss_name, resolve_network_name
from combatrl.validation.errors import InputError, make_unknown_name_error, prefix_errors
from combatrl.validation.paths import find_directory
from combatrl.validation.settings import normalize_keys

#: The limit for each of the rollout, a minibatch's activations and the snapshots.
MAX_ALLOCATION_BYTES = 8 << 30
_MIXING_LAYER_WIDTH = 64
_AVERAGED_OVER_TEAMS = ("/win_rate", "/win_alive_rate", "/loss_rate")


class StageLayout(NamedTuple):
    """The properties of a curriculum stage's arena that training depends on."""

    #: The agents that each trained policy may control, in the order of `Rollout.policy_indices`.
    agent_indices: dict[str, list[int]]
    #: For a centralised critic, `[agents, agents]`: the ego agent, its team, then the others.
    critic_views: np.ndarray | None
    #: The maximum episode length.
    max_steps: int
    #: The size of the global state that a centralised critic reads instead of `critic_views`.
    critic_state_size: int = 0
    #: With `TrainingSettings.trains_teams`, the trained agents of each team.
    teams: Sequence[Sequence[int]] = ()
    entity_layout: EntityLayout | None = None
    #: A feature that is 0 only for an agent that is absent from its episode, and is not trained.
    presence_column: int | None = None

    @classmethod
    def from_env_config(cls, config: EnvConfig, settings: TrainingSettings) -> "StageLayout":
        assignment = build_training_assignment(config, settings)
        centralised, trains_teams = settings.centralised_critic, settings.trains_teams
        teams = list_team_indices(config, assignment)
        max_steps = config.create_arena(1, assignment=assignment).max_steps
        state_size, views = config.global_state_size if centralised else 0, None
        if centralised and not state_size:
            team_by_agent = {agent: index for index, team in enumerate(teams) for agent in team}
            agents = range(len(assignment.agent_ids))
            distance = [
                [(a != b) + (team_by_agent[a] != team_by_agent[b]) for b in agents] for a in agents
            ]
            views = np.argsort(distance, kind="stable")
        mirror = None if trains_teams else config.side_mirror
        return cls(
            *(assignment.learners, views, max_steps, state_size, teams if trains_teams else ()),
            entity_layout=config.entity_layout,
            presence_column=mirror.side_column if mirror else None,
        )


def list_team_indices(config: EnvConfig, assignment: PolicyAssignment) -> list[list[int]]:
    """Return each team's trained agents, as indices into the arena's agent axis."""
    indices = {agent: index for index, agent in enumerate(assignment.agent_ids)}
    return [[indices[a] for a in team if a in indices] for team in config.team_agent_ids]


def describe_observation_spaces(config: EnvConfig, assignment: PolicyAssignment) -> dict[str, Any]:
    """Return each learner's observation space, or None for each if the env is not external."""
    return {
        name: config.get_space_descriptions(assignment.agent_ids[indices[0]])[0]
        for name, indices in assignment.learners.items()
    }


def load_stage_configs(env_id: str, settings: TrainingSettings) -> list[EnvConfig]:
    """Return each stage's env, for resolved `settings`. Without a curriculum there is one stage."""
    contents = [stage.env_config for stage in settings.curriculum] or [settings.env_config]
    configs = [load_env_config(env_id, content) for content in contents]
    return [config.with_learner_gamma(settings.gamma) for config in configs]


def resolve_settings[S: TrainingSettings](
    env_id: str, user_settings: S, search_paths: Sequence[Path] = ()
) -> S:
    """Return a validated copy with every env, scenario and profile inlined, for other processes."""
    settings = user_settings.model_copy(deep=True)
    if validate_device(settings.device) == CUDA and not find_spec("numba_cuda"):
        raise InputError("device: cuda requires numba-cuda. Run pip install 'combatrl[gpu]'.")
    with prefix_errors("env_config"):
        base = load_env_config(env_id, settings.env_config, search_paths)
        learners = list(base.build_assignment().learners)
        if not learners:
            raise InputError(f"seats: no agent has a trained policy. Assign one `{LEARNER}:NAME`.")
    settings = settings.apply_env_defaults(base)
    if settings.self_play:
        with prefix_errors("self_play.bots"):
            bots = resolve_run_paths(
                {"": dict.fromkeys(settings.self_play.bots, 1.0)}, search_paths
            )[""]
            settings.self_play.bots = list(bots)
    with prefix_errors("model_config"):
        settings.architecture = _resolve_architecture(base, settings)
    with prefix_errors("extra_losses"):
        losses = settings.extra_losses
        settings.extra_losses = {resolve_loss_name(name): losses[name] for name in losses}
    with prefix_errors("initial_weights"):
        inherits_mirror = "mirror_sides" not in user_settings.architecture.model_fields_set
        settings.initial_weights = _resolve_initial_weights(
            base, settings, search_paths, inherits_mirror
        )
    _check_trainable(base, base, settings)
    settings.env_config, resizes = base.to_dict(), settings.architecture.is_entity_network

    for index, stage in enumerate(settings.curriculum):
        with prefix_errors(f"curriculum[{index}]"):
            config = load_env_variant(base, stage.env_config, search_paths, resizes)
            _check_trainable(config, base, settings)
            stage.env_config = config.to_dict()
            if bool(stage.until) == (index == len(settings.curriculum) - 1):
                raise InputError(
                    "until: every stage except the last needs this key, and the last has none."
                )
            with prefix_errors("until"):
                check_stop_criteria(stage.until, [STAGE_STEPS], ["env_runners"], config, settings)
    if settings.evaluation_config.env_config:
        with prefix_errors("evaluation_config"):
            config = load_env_variant(
                base, settings.evaluation_config.env_config, search_paths, resizes
            )
            _check_mirror(config, settings)
            settings.evaluation_config.env_config = config.to_dict()
    return settings


def check_stop_criteria(
    criteria: Mapping[str, float],
    budgets: Iterable[str],
    groups: Iterable[str],
    config: EnvConfig,
    settings: TrainingSettings,
) -> None:
    """Reject a stop criterion whose metric is never reported, or whose value is unreachable."""
    names, budgets = list_metric_names(config.create_arena(1)), list(budgets)
    metrics = [*budgets, *(f"{group}/{name}" for group in groups for name in names)]
    trains_all_teams = not settings.self_play and all(
        p.learns for p in config.build_assignment().players
    )
    for key, value in criteria.items():
        if (
            trains_all_teams
            and len(config.team_agent_ids) > 1
            and key.endswith(_AVERAGED_OVER_TEAMS)
        ):
            raise InputError(f"{key} averages over both teams here. Use module_win_rate/LEARNER.")
        if key not in metrics:
            raise make_unknown_name_error("metric", key, metrics)
        if key in budgets and value <= 0:
            raise InputError(f"{key} must be greater than 0; got {value:g}.")
        if "_rate" in key and value > 1:
            raise InputError(f"{key} never exceeds 1, so {value:g} would never be reached.")


def load_env_variant(
    base: EnvConfig,
    overrides: Mapping[str, Any],
    search_paths: Sequence[Path],
    resizes: bool = False,
) -> EnvConfig:
    """Apply `overrides` to `base`, or replace it if they have `env_file` or are a complete config.

    A replacement that assigns no policies keeps the `seats` of `base`. With `resizes`, it may
    have other slot counts.
    """
    with prefix_errors("env_config"):
        config = base.load(
            {} if base.is_complete_config(overrides) else base, overrides, search_paths
        )
        if base.seats and not config.specifies_players:
            config = base.load(config, {"seats": base.seats})
        check_env_compatibility(base, config, resizes)
        expected, actual = (sorted(env.build_assignment().learners) for env in (base, config))
        if actual != expected:
            raise InputError(f"has the learners {actual}, and the run's own env has {expected}.")
    return config


def require_satisfiable_objectives(config: EnvConfig) -> None:
    """Reject a trained agent whose formula no trace, or no episode of the game, satisfies."""
    for agent in config.build_assignment().agent_ids:
        goal = config.goals.get(agent)
        # A reward machine can pay without ever ending an episode.
        if goal and not (any(goal.accepting) or isinstance(goal, RewardMachine)):
            raise InputError(
                f"objective: no trace satisfies {goal.caption!r}, the formula of {agent}: no state "
                "of its automaton accepts. Inspect it with `combatrl automaton`."
            )
    check_goals_feasible(config)


def _resolve_architecture(config: EnvConfig, settings: TrainingSettings) -> Architecture:
    """Check the networks against the env's observations, and choose the remaining defaults."""
    architecture, assignment = settings.architecture, config.build_assignment()
    names, image_shape = config.feature_names, config.image_shape
    if architecture.is_entity_network and not config.entity_layout:
        raise InputError(
            f"network: {architecture.network} needs the unit slots of combat or Battle; got "
            f"{config.env_id}."
        )
    if not architecture.plugin_network:
        pixels_per_cell = None if config.is_external else config.pixels_per_cell
        return architecture.resolve_conv_filters(len(names), image_shape, pixels_per_cell)
    update: dict[str, Any] = {"network": resolve_network_name(architecture.plugin_network)}
    # Imports torch, which is slow.
    from combatrl.policies.networks.actor import ActorNetwork
    from combatrl.policies.networks.observation_decoder import GameFeatures

    features = GameFeatures.from_bounds(names, *config.make_game(assignment, 1).observation_bounds)
    for space in describe_observation_spaces(config, assignment).values():
        actor = ActorNetwork(len(names), 1, architecture, image_shape, None, space, features)
        assert actor.decoder
        # A linear head could only add the contributions of its separate inputs.
        if not architecture.fcnet_hiddens and (
            actor.decoder.extra_size or settings.centralised_critic
        ):
            update["fcnet_hiddens"] = [_MIXING_LAYER_WIDTH]
    return architecture.model_copy(update=update)


def _check_trainable(config: EnvConfig, base: EnvConfig, settings: TrainingSettings) -> None:
    if settings.architecture.outputs_q_values != type(settings)().architecture.outputs_q_values:
        raise InputError("model_config.outputs_q_values: the algorithm sets this. Remove the key.")
    settings.check_env(config)
    _check_mirror(config, settings)
    if settings.exploring_starts and not config.has_step_limit:
        raise InputError(
            "exploring_starts: needs a time limit. Set env_config.max_steps_per_episode."
        )
    assignment = config.build_assignment()
    with prefix_errors("num_envs_per_env_runner"):
        game = config.make_game(assignment, settings.num_envs_per_env_runner)
    slot_count = sum(config.entity_layout.slot_counts) if config.entity_layout else 0
    _check_memory(game.observations[0, : len(assignment.agent_ids)], slot_count, settings)
    agent_count = len(assignment.agent_ids)
    if (
        settings.centralised_critic
        and not base.global_state_size
        and not 1 < agent_count == len(base.build_assignment().agent_ids)
    ):
        raise InputError(
            "centralised_critic: needs at least 2 trained agents, and equally many in every stage."
        )
    if not settings.self_play:
        return
    if len(config.team_agent_ids) != 2 or len(assignment.players) != 1:
        raise InputError(f"self_play: needs two teams, and `seats: {{'*': {LEARNER}:NAME}}`.")
    if settings.has_exploiter and assignment.players[0].name.casefold() == EXPLOITER:
        raise InputError(f"self_play.exploiter_share: the learner cannot be named {EXPLOITER!r}.")
    if settings.self_play.exploiter_damage > 1 and not issubclass(config.game_class, UnitBatch):
        raise InputError("self_play.exploiter_damage: only combat and Battle have a damage stat.")
    with prefix_errors("self_play.bots"):
        for bot in settings.self_play.bots:
            if split_entry(bot)[0] == LEARNER:
                raise InputError(f"{bot!r} is not a scripted policy or a run.")
            # Loading the bot also inlines its profile in `config`.
            PlayerLoader(config).load_lineup(bot, assignment.all_agent_ids)


def _check_mirror(config: EnvConfig, settings: TrainingSettings) -> None:
    if settings.architecture.mirror_sides:
        with prefix_errors("model_config"):
            config.require_symmetric_map()


def _check_memory(observations: np.ndarray, slot_count: int, settings: TrainingSettings) -> None:
    """Limit the products of sizes. `observations [agents, features]` are those of one env."""
    architecture, league = settings.architecture, settings.self_play
    hiddens, lstm_size = architecture.fcnet_hiddens, architecture.rnn_output_size
    input_size = 0 if architecture.conv_filters else observations.shape[1]
    weight_count = (
        sum(a * b for a, b in pairwise((input_size + lstm_size, *hiddens))) + 8 * lstm_size**2
    )
    # Float32, for actor and critic, forwards and backwards.
    row_bytes = 16 * (sum(hiddens) + 4 * lstm_size)
    if architecture.is_entity_network:
        row_bytes += 8 * slot_count * sum(architecture.entity_hiddens)
    for key, contents, item_bytes, count in (
        (
            "train_batch_size_per_learner",
            "observations",
            observations.nbytes + 4 * lstm_size * len(observations),
            settings.batch_size,
        ),
        ("minibatch_size", "activations", row_bytes, settings.minibatch_size),
        (
            "self_play.max_snapshots",
            "weights",
            4 * weight_count * (1 + settings.has_exploiter),
            league.max_snapshots if league else 0,
        ),
    ):
        if item_bytes * count > MAX_ALLOCATION_BYTES:
            raise InputError(
                f"{key}: its {contents} would take {item_bytes * count / 1e9:,.1f} GB. "
                f"The limit allows {MAX_ALLOCATION_BYTES // item_bytes:,}."
            )


def _resolve_initial_weights(
    base: EnvConfig, settings: TrainingSettings, search_paths: Sequence[Path], inherits_mirror: bool
) -> dict[str, str]:
    """Return the policy directory that each learner starts from. `*` stands for all learners.

    With `inherits_mirror`, `settings` takes `mirror_sides` from the first policy.
    """
    if not settings.initial_weights:
        return {}
    # Imports torch, which is slow.
    from combatrl.policies.files import find_policy_directories, load_policy

    learners, sources = list(base.build_assignment().learners), dict(settings.initial_weights)
    runs = dict.fromkeys(learners, sources.pop("*")) if "*" in sources else {}
    resolved_paths: dict[str, str] = {}
    for learner, run in (runs | normalize_keys("learner", sources, learners)).items():
        directories = find_policy_directories(find_directory(run, search_paths))
        with prefix_errors(run):
            if len(directories) > 1 and learner not in directories:
                choices = ", ".join(map(str, directories.values()))
                raise InputError(f"has no {learner!r}. Name a policy's directory: {choices}.")
            directory = directories.get(learner) or next(iter(directories.values()))
            policy = load_policy(directory)
            if policy.metadata.table:
                raise InputError("is a table of TabularQ, so it has no weights to start from.")
            agent_ids = [
                agent_id
                for agent_id, players in base.build_assignment().candidates.items()
                if any(player.learns and player.name == learner for player in players)
            ]
            check_policy_compatibility(policy.metadata, base, agent_ids)
            if inherits_mirror and not resolved_paths:
                settings.architecture.mirror_sides = policy.metadata.architecture.mirror_sides
            if (
                layers := policy.metadata.architecture.get_layer_settings()
            ) != settings.architecture.get_layer_settings():
                raise InputError(f"its model_config is {layers}, unlike this run's.")
        resolved_paths[learner] = str(directory.resolve())
    return resolved_paths
