"""Resolves a run directory or a scripted policy's name to an env with that policy assigned."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from combatrl.arena.assignment import PolicyAssignment
from combatrl.envs.config.base import PLUGIN_POLICIES, EnvConfig
from combatrl.envs.config.seat_map import LEARNER, RUN, SAMPLED_RUN, PlayerLoader, split_entry
from combatrl.envs.registry import COMBAT, get_config_class, read_env_id, resolve_env_id
from combatrl.evaluation.opponents import OpponentAssigner, PlayerFactory, require_learner
from combatrl.games.combat.profiles import ProfileRegistry
from combatrl.games.combat.scripts import POLICY_NAMES
from combatrl.storage.imports import allow_imports
from combatrl.storage.plugins import add_plugin_hint
from combatrl.storage.run_layout import TIERS_FILE, list_policy_metadata_files
from combatrl.storage.trust import trust_runs
from combatrl.validation.errors import InputError, warn_no_effect

if TYPE_CHECKING:
    from combatrl.policies.policy import Policy


def to_seat_entry(policy_name: str, samples: bool | None = None) -> str:
    """Convert a policy name from the command line to an entry of a `seats` map."""
    # A directory that has a bot's name must be written as ./NAME.
    is_bot = any(policy_name in names for names in (POLICY_NAMES, *PLUGIN_POLICIES.values()))
    is_directory = not is_bot and os.path.isdir(os.path.expanduser(policy_name))
    if is_directory or (os.sep in policy_name and ":" not in policy_name):
        kind, name = RUN, policy_name
    else:
        kind, name = split_entry(policy_name)  # type: ignore[assignment]
    if kind == LEARNER:
        raise InputError(
            f"{policy_name!r} is not trained yet. Name a run directory or a scripted policy."
        )
    if kind and samples is not None:
        kind = SAMPLED_RUN if samples else RUN
    return f"{kind}:{name}" if kind else name


def trust_policies(trust: bool, policy_names: Iterable[str]) -> AbstractContextManager[None]:
    """Apply `trust_runs` to names that may have a `run:` or `sampled:` prefix."""
    paths = (
        name if _get_prefix_flag(name) is None else split_entry(name)[1] for name in policy_names
    )
    return trust_runs(trust, paths)


def resolve_seat_entry(config: EnvConfig, policy_name: str, samples: bool | None) -> str:
    """Like `to_seat_entry`, but default `samples` from the name's prefix, policy or `config`."""
    _warn_of_fixed_sampling(policy_name, samples)
    if samples is None:
        samples = _get_prefix_flag(policy_name)
    entry = to_seat_entry(policy_name)
    if samples is None and split_entry(entry)[0]:
        samples = load_first_policy(entry).metadata.samples_by_default
    if samples is None:
        samples = config.samples_by_default
    return to_seat_entry(policy_name, samples)


def _warn_of_fixed_sampling(policy_name: str, samples: bool | None) -> None:
    """Warn if `--sample` or `--greedy` contradicts what a difficulty tier stores."""
    if samples is None or not split_entry(entry := to_seat_entry(policy_name))[0]:
        return
    if (handicap := load_first_policy(entry).metadata.handicap) and handicap.samples != samples:
        reason = f"{policy_name} is a difficulty tier, which acts as it was calibrated to."
        warn_no_effect("--sample" if samples else "--greedy", reason)


def expand_groups(names: Iterable[str]) -> Iterator[str]:
    """Expand `bots`, `profiles` and each directory of policies into individual names."""
    for name in names:
        if name.casefold() == "bots":
            yield from POLICY_NAMES
        elif name.casefold() == "profiles":
            yield from (f"profiled:{profile}" for profile in ProfileRegistry().names())
        elif (root := Path(os.path.expanduser(name))).joinpath(TIERS_FILE).exists() and (
            tiers := sorted(filter(Path.is_dir, root.glob("tier_*")))
        ):
            yield from map(str, tiers)
        elif metadata_files := list_policy_metadata_files(root):
            yield from (str(path.parent) for path in metadata_files)
        else:
            yield name


def load_training_env(entry: str) -> tuple[str, dict[str, Any]] | None:
    """Return the id and config of the env that a run plays in, or None for a scripted policy."""
    if split_entry(entry)[0] is None:
        return None
    return load_first_policy(entry).evaluation_env


def load_first_policy(entry: str) -> "Policy":
    # Imported here so that scripted policies do not load torch.
    from combatrl.policies.files import load_policies

    return next(iter(load_policies(split_entry(entry)[1]).values()))


def _has_q_values(entry: str) -> bool:
    return load_first_policy(entry).metadata.architecture.outputs_q_values


class AssignedEnv(NamedTuple):
    """An env whose learners are replaced by an evaluated policy."""

    env_id: str
    config: EnvConfig
    #: The evaluated policy, as an entry of a `seats` map.
    entry: str
    samples: bool

    @property
    def assignment(self) -> PolicyAssignment:
        """The assignment that `evaluate` uses; see `OpponentAssigner`."""
        return OpponentAssigner(self.config).assign_policy(self._create_player_factory())

    def assign_all_learners(self) -> PolicyAssignment:
        """Return the joint policy that `verify` checks, which replaces both teams' learners."""
        assignment, agent_ids = self.config.build_assignment(), self.config.verified_agent_ids
        return assignment.replace_learners(self._create_player_factory(), agent_ids)

    def _create_player_factory(self) -> PlayerFactory:
        return partial(PlayerLoader(self.config).load_player, self.entry)


def choose_env(
    env_id: str | None,
    env_file: str | None,
    overrides: Mapping[str, Any],
    training_env: tuple[str, dict[str, Any]] | None = None,
) -> tuple[str, EnvConfig]:
    """Return the env id and config to evaluate in, by default those of `training_env`.

    In another env of the same game, a run keeps its objective unless that env sets one.
    """
    training_env_id, training_config = training_env or (COMBAT, {})
    with allow_imports():
        env_id = env_id and resolve_env_id(env_id)
    if env_file:
        if env_id not in (None, file_env_id := read_env_id(env_file)):
            raise InputError(f"{env_file} is for {file_env_id}, not {env_id}.")
        env_id = file_env_id
    config_class = get_config_class(env_id := env_id or training_env_id)
    if env_id == training_env_id and not env_file:
        with add_plugin_hint(bool(training_env) and not overrides):
            return env_id, config_class.load(training_config, overrides)
    with allow_imports():
        config = config_class.load(env_file, overrides)
    is_same_game = config_class.game_name == get_config_class(training_env_id).game_name
    if (
        is_same_game
        and "objective" in training_config
        and not (config.objective or "objective" in overrides)
    ):
        keys = training_config.keys() & {"objective", *config_class.objective_keys}
        config = config_class.load(config, {key: training_config[key] for key in keys})
    return env_id, config


def resolve_sample_flag(policy_name: str, samples: bool | None) -> bool | None:
    """Reject a flag that the policy cannot follow. Return None if nothing decides the value."""
    kind, _ = split_entry(entry := to_seat_entry(policy_name))
    if samples is not None and not kind:
        flag = "--sample" if samples else "--greedy"
        raise InputError(f"{flag} is for trained policies, and {policy_name!r} is scripted.")
    if kind and _has_q_values(entry):
        if samples:
            raise InputError(
                f"--sample: {policy_name!r} has Q-values, which define no probabilities."
            )
        return False
    return _get_prefix_flag(policy_name) if samples is None else samples


def _get_prefix_flag(policy_name: str) -> bool | None:
    """Return whether a `run:` or `sampled:` prefix selects sampling, or None without one."""
    prefix, colon, _ = policy_name.partition(":")
    return {RUN: False, SAMPLED_RUN: True}.get(prefix.strip().casefold()) if colon else None


def assign_evaluated_policy(
    policy_name: str,
    env_id: str | None,
    env_file: str | None,
    overrides: Mapping[str, Any],
    samples: bool | None,
) -> AssignedEnv:
    training_env = load_training_env(to_seat_entry(policy_name))
    samples = resolve_sample_flag(policy_name, samples)
    env_id, config = choose_env(env_id, env_file, overrides, training_env)
    entry = resolve_seat_entry(config, policy_name, samples)
    samples = split_entry(entry)[0] == SAMPLED_RUN if training_env else config.samples_by_default

    if not training_env:
        warn_of_unused_profile(config)
    require_learner(config.build_assignment())
    return AssignedEnv(env_id, config, entry, samples)


def warn_of_unused_profile(config: EnvConfig) -> None:
    """Warn if `config` reranks the learner's actions, which a scripted policy ignores."""
    if getattr(config, "rerank_controlled_action_with_profile", False):
        reason = "a scripted policy brings its own profile, as in profiled:kiter:balanced."
        warn_no_effect("rerank_controlled_action_with_profile", reason)
