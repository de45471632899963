"""Resolves the `seats` map, from agent id or pattern to policy entries, to players."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from combatrl.arena.assignment import DEFAULT_LEARNER, Player, Pool
from combatrl.envs.config.compatibility import check_policy_compatibility
from combatrl.envs.config.objective_config import ObjectiveConfig
from combatrl.validation.errors import InputError, make_unknown_name_error, prefix_errors
from combatrl.validation.patterns import match_patterns
from combatrl.validation.settings import Number

if TYPE_CHECKING:
    from combatrl.policies.policy import Policy

MAX_POOL_SIZE = 100
LEARNER, RUN, SAMPLED_RUN = "learner", "run", "sampled"
_PREFIXES = (LEARNER, RUN, SAMPLED_RUN, "profiled")
# A learner's name becomes an RLlib module id and a directory name.
_LEARNER_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}")


def _normalize_entries(entries: Any) -> Any:
    if isinstance(entries, str):
        return {entries: 1}
    if isinstance(entries, list | tuple) and all(isinstance(entry, str) for entry in entries):
        return Counter(entries)
    if not isinstance(entries, Mapping):
        raise InputError("should be a player, a list of players, or a map from player to weight.")
    return entries


_EntryWeights = dict[str, Annotated[Number, Field(gt=0, le=1e9)]]
#: For each agent id or pattern, the policy entries and their sampling weights.
SeatMap = dict[
    str,
    Annotated[
        _EntryWeights,
        BeforeValidator(_normalize_entries, str | list[str] | _EntryWeights),
        Field(min_length=1, max_length=MAX_POOL_SIZE),
    ],
]


def match_agent_patterns(seats: SeatMap, agent_ids: Sequence[str]) -> dict[str, str]:
    keys = match_patterns("seats", seats, agent_ids)
    if missing := [agent_id for agent_id in agent_ids if agent_id not in keys]:
        raise InputError(f"no policy is assigned to {', '.join(missing)}.")
    return keys


def split_entry(entry: str) -> tuple[str | None, str]:
    """Return (`learner`, `run` or `sampled`, its argument), or (None, a scripted policy's id)."""
    prefix, colon, argument = (part.strip() for part in entry.partition(":"))
    if prefix.casefold() in ((LEARNER, RUN, SAMPLED_RUN) if colon else (LEARNER,)):
        return prefix.casefold(), argument
    if colon and prefix.casefold() not in _PREFIXES:
        raise make_unknown_name_error("kind of player", prefix, _PREFIXES)
    return None, entry


class PlayerLoader:
    """Loads and caches players by entry. Agents that share a player share its forward passes."""

    def __init__(self, config: ObjectiveConfig) -> None:
        self._config = config
        self._players: dict[tuple[str | None, ...], Player] = {}
        self._runs: dict[str, dict[str, Policy]] = {}
        self._checked_keys: set[Hashable] = set()

    def load_pools(self, seats: SeatMap, agent_ids: Sequence[str]) -> list[Pool]:
        pools = []
        for agent_id, key in match_agent_patterns(seats, agent_ids).items():
            with prefix_errors(key):
                lineups = [(self.load_player(entry, agent_id),) for entry in seats[key]]
            pools.append(Pool((agent_id,), lineups, list(seats[key].values())))
        return pools

    def load_lineup(self, entry: str, agent_ids: Iterable[str]) -> tuple[Player, ...]:
        return tuple(self.load_player(entry, agent_id) for agent_id in agent_ids)

    def load_player(self, entry: str, agent_id: str, learner: str | None = None) -> Player:
        """Load `entry` for `agent_id`. From a run, prefer the policy named `learner`."""
        kind, argument = split_entry(entry)
        if kind is None:
            if (None, argument) not in self._players:
                self._players[None, argument] = self._config.create_scripted_player(argument)
            return self._players[None, argument]
        if kind == LEARNER:
            name = argument or DEFAULT_LEARNER
            if not _LEARNER_NAME_PATTERN.fullmatch(name):
                raise InputError(f"a learner's name is letters, digits, - and _, not {name!r}.")
            return self._players.setdefault((kind, name.casefold()), Player(name, learns=True))
        return self._load_saved_player(argument, agent_id, learner, samples=kind == SAMPLED_RUN)

    def _load_saved_player(
        self, run: str, agent_id: str, learner: str | None, samples: bool
    ) -> Player:
        # Imported here, because only saved policies need torch.
        from combatrl.policies.files import load_policies
        from combatrl.policies.inspection import PolicyInspector

        if run not in self._runs:
            layout = self._config.entity_layout
            self._runs[run] = {
                name: policy.resize(slots=layout.slot_counts)
                if layout and policy.metadata.entity_layout
                else policy
                for name, policy in load_policies(run).items()
            }
        policies, config = self._runs[run], self._config
        with prefix_errors(run):
            # RLlib's agents that share a module but not a filter have the names `learner.agent`.
            preferred = {
                name: policy for name, policy in policies.items() if name.split(".")[0] == learner
            }
            name = self._select_policy(agent_id, preferred or policies)
        policy = policies[name]
        features = config.game_features
        if len(policy.metadata.feature_names) > len(features) and agent_id in config.goals:
            features = config.feature_names
        # The result is the same for teammates with equal monitors, and each check loads a config.
        is_mirrored = agent_id in config.mirrored_agent_ids
        key = run, name, len(features), config.get_monitor_keys(agent_id), is_mirrored
        if key not in self._checked_keys:
            with prefix_errors(run):
                check_policy_compatibility(policy.metadata, config, [agent_id], features)
            self._checked_keys.add(key)
        label = run if len(policies) == 1 else f"{run} ({name})"
        player = Player(
            label,
            actor=policy.actor,
            samples=policy.metadata.needs_uniforms(samples),
            num_features=len(features),
            directory=str(policy.directory),
            inspector=PolicyInspector(policy),
        )
        return self._players.setdefault((RUN, run, name, str(samples)), player)

    def _select_policy(self, agent_id: str, policies: Mapping[str, "Policy"]) -> str:
        """Return the name of the policy trained for `agent_id`, or else for a similar agent."""
        if len(policies) == 1:
            return next(iter(policies))
        names: list[str] = []
        for candidate_id in (agent_id, *self._config.find_similar_agents(agent_id)):
            names = [
                name for name, policy in policies.items() if candidate_id in policy.metadata.seats
            ]
            if names:
                break
        if len(names) != 1:
            directories = ", ".join(f"policies/{name}" for name in names or policies)
            raise InputError(
                f"{len(names)} of its policies suit {agent_id}. "
                f"Specify the directory of one: {directories}."
            )
        return names[0]
