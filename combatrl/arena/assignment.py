"""The policies that may control each agent, and the sampling of one at every reset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from combatrl.arena.sampling import sample_legal_actions, sample_uniform_actions
from combatrl.arena.seeding import ASSIGNMENT_STREAM
from combatrl.games.action_layout import ActionLayout
from combatrl.games.streams import derive_uniform
from combatrl.jit.decorators import helper
from combatrl.jit.devices import CPU, Array, move_to_device

#: RLlib's name for the only policy of a single-agent run.
DEFAULT_LEARNER = "default_policy"


class Actor(Protocol):
    @property
    def memory_size(self) -> int: ...

    def select_actions(
        self,
        observations: np.ndarray,
        masks: np.ndarray,
        uniforms: np.ndarray | None,
        memory: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return an action per row, sampled with `uniforms` in [0, 1), or greedy if that is None.

        `memory` is the hidden state `[rows, memory_size]`. It is zero at the start of an episode,
        and is updated in place.
        """

    def probabilities(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return the action probabilities, `[rows, actions]`."""


class Inspector(Protocol):
    """Describes the outputs of a learned policy, for replays."""

    @property
    def memory_size(self) -> int: ...

    def describe_decisions(
        self,
        observations: np.ndarray,
        masks: np.ndarray,
        memory: np.ndarray,
        actions: np.ndarray,
        teams: np.ndarray | None = None,
    ) -> list[dict[str, Any]]:
        """Return a record of decisions.jsonl for each row, whose selected action is in `actions`.

        `memory` is updated in place, as by `Actor.select_actions`. `teams` is as in `Policy.act`.
        """


@runtime_checkable
class DeviceActor(Protocol):
    """An `Actor` that can also run on a CUDA device."""

    def get_device_copy(self, device: str) -> "DeviceActor":
        """Return this actor on `device`. One that is already there returns itself."""

    def compute_action_weights(self, observations: Array, masks: Array, memory: Array) -> Array:
        """Return unnormalised probabilities `[rows or 1, actions]`, without synchronising."""


class FixedDistribution(NamedTuple):
    """Samples actions in proportion to `weights`, independently of the observation."""

    weights: np.ndarray
    memory_size: int = 0

    def select_actions(
        self,
        observations: np.ndarray,
        masks: np.ndarray,
        uniforms: np.ndarray | None,
        memory: np.ndarray | None = None,
    ) -> np.ndarray:
        assert uniforms is not None
        return sample_legal_actions(self.weights[None], masks, uniforms)

    def probabilities(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.weights / self.weights.sum(), masks.shape)

    def get_device_copy(self, device: str) -> "FixedDistribution":
        return move_to_device(self, device)

    def compute_action_weights(self, observations: Array, masks: Array, memory: Array) -> Array:
        return self.weights[None]


class UniformActor(NamedTuple):
    """Samples uniformly from the legal choices, and from -1 to 1 for a continuous component."""

    layout: ActionLayout
    memory_size: int = 0

    def select_actions(
        self,
        observations: np.ndarray,
        masks: np.ndarray,
        uniforms: np.ndarray | None,
        memory: np.ndarray | None = None,
    ) -> np.ndarray:
        assert uniforms is not None
        return sample_uniform_actions(self.layout, masks, uniforms)

    def probabilities(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return masks / masks.sum(1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Player:
    """A learner (the caller supplies its actions), a game's scripted policy or a frozen policy."""

    name: str
    learns: bool = False
    #: A game-specific script. With None, the game applies the agent's actions unmodified.
    script: Any = None
    actor: Actor | None = None
    #: Whether `actor` samples its actions.
    samples: bool = False
    #: The number of leading features that `actor` reads. It may exclude the monitor features.
    num_features: int | None = None
    #: The directory that `actor` was loaded from, if any.
    directory: str | None = None
    #: Set if `actor` is a saved policy.
    inspector: Inspector | None = None

    @property
    def mirrors_sides(self) -> bool:
        """Whether `actor` expects the rows of team 1 to be reflected."""
        return getattr(self.actor, "mirrors_sides", False)


@dataclass(frozen=True)
class Pool:
    """Lineups for the agents in `seats`. Each episode samples one, in proportion to `weights`."""

    seats: tuple[str, ...]
    lineups: Sequence[tuple[Player, ...]]
    weights: Sequence[float]

    @classmethod
    def from_players(cls, agent: str, players: Sequence[Player]) -> "Pool":
        return cls((agent,), [(player,) for player in players], [1.0] * len(players))


class PolicyAssignment:
    """Pools that together cover each of `all_agent_ids` exactly once.

    `agent_ids` are the agents exposed to the caller: by default, those that a learner may control.
    """

    def __init__(
        self,
        all_agent_ids: Sequence[str],
        pools: Sequence[Pool],
        agent_ids: Sequence[str] | None = None,
    ) -> None:
        self.all_agent_ids = tuple(all_agent_ids)
        self.pools = tuple(pools)
        #: The players that may control each agent, by agent id.
        self.candidates = {
            agent: [lineup[index] for lineup in pool.lineups]
            for pool in pools
            for index, agent in enumerate(pool.seats)
        }
        self.players = tuple(
            dict.fromkeys(player for agent in all_agent_ids for player in self.candidates[agent])
        )
        if agent_ids is None:
            agent_ids = [
                agent
                for agent in all_agent_ids
                if any(player.learns for player in self.candidates[agent])
            ]
        self.agent_ids = tuple(agent_ids)

        player_indices = {player: index for index, player in enumerate(self.players)}
        shape = (len(all_agent_ids), max(len(pool.lineups) for pool in pools))
        streams, choices = np.zeros(len(all_agent_ids), np.int64), np.zeros(shape, np.int32)
        self._thresholds = np.ones(shape)
        self._tables = {CPU: (streams, self._thresholds, choices)}
        self._rows = [[self.all_agent_ids.index(agent) for agent in pool.seats] for pool in pools]
        for pool_index, (pool, rows) in enumerate(zip(pools, self._rows, strict=True)):
            streams[rows] = ASSIGNMENT_STREAM + rows[0]
            lineups = [[player_indices[player] for player in lineup] for lineup in pool.lineups]
            choices[rows, : len(lineups)] = np.transpose(lineups)
            self.set_weights(pool_index, pool.weights)

    @property
    def learners(self) -> dict[str, list[int]]:
        """For each learner's name, the indices in `agent_ids` of the agents that it may control."""
        agent_indices: dict[str, list[int]] = {}
        for index, agent in enumerate(self.agent_ids):
            names = (player.name for player in self.candidates[agent] if player.learns)
            for name in dict.fromkeys(names):
                agent_indices.setdefault(name, []).append(index)
        return agent_indices

    @property
    def controlled_indices(self) -> list[int]:
        """The indices of the agents that need observations: `agent_ids`, then frozen policies'."""
        frozen_ids = (
            agent
            for agent in self.all_agent_ids
            if any(player.actor for player in self.candidates[agent])
        )
        return [
            self.all_agent_ids.index(agent)
            for agent in dict.fromkeys((*self.agent_ids, *frozen_ids))
        ]

    def set_weights(self, pool_index: int, weights: Sequence[float]) -> None:
        """Set the sampling weights of one pool. In-progress episodes keep their players."""
        cumulative = np.cumsum(weights)
        self._thresholds[self._rows[pool_index], : len(cumulative)] = cumulative / cumulative[-1]
        for device, (_, thresholds, _) in self._tables.items():
            thresholds[:] = move_to_device(self._thresholds, device)

    def replace_learners(
        self, get_replacement: Callable[[str, str], Player], agent_ids: Sequence[str]
    ) -> "PolicyAssignment":
        """Return a copy with each learner replaced by `get_replacement(agent, name)`."""

        def replace_player(agent: str, player: Player) -> Player:
            if not player.learns:
                return player
            replacement = get_replacement(agent, player.name)
            # A frozen policy inherits the script that post-processes the learner's actions.
            inherits_script = replacement.actor and player.script and not replacement.script
            return replace(replacement, script=player.script) if inherits_script else replacement

        pools = []
        for pool in self.pools:
            lineups = [tuple(map(replace_player, pool.seats, lineup)) for lineup in pool.lineups]
            pools.append(replace(pool, lineups=lineups))
        return PolicyAssignment(self.all_agent_ids, pools, agent_ids)

    def with_pool(self, pool: Pool) -> "PolicyAssignment":
        """Return a copy in which `pool` replaces the single-agent pools of `pool.seats`."""
        remaining = [other for other in self.pools if other.seats[0] not in pool.seats]
        return PolicyAssignment(self.all_agent_ids, [*remaining, pool], self.agent_ids)

    def get_tables(self, device: str = CPU) -> tuple[Array, Array, Array]:
        """Return the arrays that `sample_players` reads. `set_weights` updates them in place."""
        if device not in self._tables:
            self._tables[device] = move_to_device(self._tables[CPU], device)
        return self._tables[device]


@helper
def sample_players(
    seed: int, tables: tuple[np.ndarray, np.ndarray, np.ndarray], player_indices: np.ndarray
) -> None:
    """Fill `player_indices [all agents]` for the episode with this `seed`."""
    streams, thresholds, choices = tables
    for agent_index in range(len(streams)):
        uniform, choice = derive_uniform(seed, streams[agent_index]), 0
        while thresholds[agent_index, choice] <= uniform:
            choice += 1
        player_indices[agent_index] = choices[agent_index, choice]
