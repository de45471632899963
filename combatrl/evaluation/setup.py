"""Selects the env and the opponents of each policy that `evaluate` measures."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import combinations, starmap
from typing import Any

from combatrl.arena.assignment import PolicyAssignment
from combatrl.envs.config.base import REPLAY_KEYS, TRAINING_KEYS, EnvConfig
from combatrl.envs.config.seat_map import PlayerLoader
from combatrl.evaluation.env_differences import have_equal_rewards, select_common_env
from combatrl.evaluation.opponents import OpponentAssigner, PlayerFactory
from combatrl.evaluation.policy_selection import (
    choose_env,
    load_first_policy,
    resolve_seat_entry,
    to_seat_entry,
    warn_of_unused_profile,
)
from combatrl.evaluation.runs import EvaluatedPolicy, describe_policy
from combatrl.ltlf import Automaton, compile_formula
from combatrl.storage.run_layout import ENV_STEPS
from combatrl.validation.errors import InputError
from combatrl.validation.settings import Settings

_MAX_FORMULAS = 8
#: An evaluation env that differs only in these keys counts as the training env.
_IGNORED_KEYS = {*TRAINING_KEYS, *REPLAY_KEYS, "seed", "profiles"}


class EvaluationSetup:
    """Gives each run the env that it would get alone, so other policies do not affect it.

    The runs' envs may differ only in rewards, observations and learner names.
    """

    def __init__(
        self,
        policies: Sequence[EvaluatedPolicy],
        env_id: str | None,
        env_file: str | None,
        overrides: Mapping[str, Any],
        samples: bool | None,
    ) -> None:
        self._samples = samples
        self._configs: dict[str, EnvConfig] = {}
        #: The training env's config and the trained step count, by run name.
        self._training: dict[str, tuple[dict[str, Any], int]] = {}
        # Loading an env config reads files, so runs with the same training env share one.
        configs_by_source: dict[str, EnvConfig] = {}
        for name in (policy.name for policy in policies if policy.directory):
            policy = load_first_policy(to_seat_entry(name))
            source = policy.evaluation_env
            self._training[name] = policy.metadata.env_config, policy.metadata.env_steps
            if repr(source) not in configs_by_source:
                _, configs_by_source[repr(source)] = choose_env(env_id, env_file, overrides, source)
            self._configs[name] = configs_by_source[repr(source)]
        if samples is not None and not self._configs:
            raise InputError("--sample and --greedy are for trained policies, and none is named.")
        #: The env of scripted policies, which have none of their own.
        self.config = (
            select_common_env(self._configs)
            if self._configs
            else choose_env(env_id, env_file, overrides)[1]
        )
        if len(self._configs) < len(policies):
            warn_of_unused_profile(self.config)
        configs = list(configs_by_source.values()) or [self.config]
        self._assigners = {id(config): OpponentAssigner(config) for config in configs}
        self._loaders = {id(config): PlayerLoader(config) for config in configs}
        self.configs = configs
        self.has_equal_rewards = all(have_equal_rewards(self.config, config) for config in configs)
        assigner = self._assigners[id(self.config)]
        self.agents, self.notes = assigner.agent_ids, assigner.notes

    @cached_property
    def can_rank(self) -> bool:
        """Whether a higher mean over the agents implies a better policy."""
        automata = (self.config.goals[agent] for agent in self.agents if agent in self.config.goals)
        by_formula = {automaton.formula: automaton for automaton in automata}
        distinct = [by_formula[formula] for formula in sorted(by_formula)[:_MAX_FORMULAS]]
        return not any(starmap(_are_mutually_exclusive, combinations(distinct, 2)))

    def get_config(self, name: str) -> EnvConfig:
        return self._configs.get(name, self.config)

    def get_entry(self, name: str) -> str:
        """Return the policy `name` as an entry of a `seats` map."""
        return resolve_seat_entry(self.get_config(name), name, self._samples)

    def get_training_info(self, policy: EvaluatedPolicy) -> dict[str, Any]:
        """Return the training seed, package versions, step count and caveats of `policy`."""
        info = describe_policy(policy)
        if not policy.directory:
            return info
        training_config, steps = self._training[policy.name]
        config = self.get_config(policy.name)
        evaluation_config = config.to_dict()
        stop: Any = (policy.experiment or {}).get("stop")
        keys = (training_config.keys() | evaluation_config.keys()) - _IGNORED_KEYS
        has_step_target = isinstance(stop, dict) and stop.keys() == {ENV_STEPS}
        return info | {
            "env_steps": steps,
            "is_unfinished": has_step_target
            and steps < stop[ENV_STEPS]
            and not info["is_training"],
            "trained_elsewhere": any(
                training_config.get(key) != evaluation_config.get(key)
                and not _is_equal_section(training_config.get(key), getattr(config, key, None))
                for key in keys
            ),
        }

    def assign_policy(self, name: str) -> PolicyAssignment:
        config = self.get_config(name)
        return self._assigners[id(config)].assign_policy(self._create_player_factory(name, config))

    def assign_pair(self, name: str, opponent: str) -> PolicyAssignment:
        """Return the cross-play assignment of `name` against `opponent`, in the env of `name`."""
        config = self.get_config(name)
        factories = (
            self._create_player_factory(policy_name, config) for policy_name in (name, opponent)
        )
        return self._assigners[id(config)].assign_pair(*factories)

    def _create_player_factory(self, name: str, config: EnvConfig) -> PlayerFactory:
        return partial(self._loaders[id(config)].load_player, self.get_entry(name))


def _is_equal_section(stored: Any, section: Any) -> bool:
    """A section that an earlier release stored lacks newer keys, which take their defaults."""
    with suppress(InputError):
        if isinstance(stored, dict) and isinstance(section, Settings):
            return type(section).parse(stored) == section
    return False


def _are_mutually_exclusive(first: Automaton, second: Automaton) -> bool:
    """Return whether each formula is satisfiable but their conjunction is not."""
    try:
        conjunction = compile_formula(f"({first.formula}) & ({second.formula})", first.dialect)
    except InputError:
        return False
    return any(first.accepting) and any(second.accepting) and not any(conjunction.accepting)
