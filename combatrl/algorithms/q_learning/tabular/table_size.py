"""Counts the states that a Q-table could need, before training."""

import json
import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from combatrl.arena.objective import Objective
from combatrl.arena.state_graph import NotEnumerableError, StateGraph
from combatrl.envs.config.base import EnvConfig
from combatrl.ltlf import Automaton
from combatrl.validation.errors import InputError

#: By game class and env config. Every process of a run checks its settings several times.
_game_state_counts: dict[tuple[type, str], int] = {}


def count_game_states(config: EnvConfig) -> int:
    """Raise InputError if they cannot be enumerated. An external env's are its observations."""
    if config.is_external:
        spaces = map(config.get_space_descriptions, config.build_assignment().agent_ids)
        return max(_count_observations(observation_space) for observation_space, _ in spaces)
    spec = config.to_arena_spec()
    key = spec.game_class, json.dumps(spec.replay_env_config, sort_keys=True)
    if key not in _game_state_counts:
        try:
            _game_state_counts[key] = len(StateGraph(spec).index)
        except NotEnumerableError as reason:
            raise InputError(f"TabularQ needs few states, and {reason}. Use BatchedPQN.") from None
    return _game_state_counts[key]


def count_goal_states(objective: Objective) -> int:
    """Return the number of combinations of the goals' states in which an episode continues."""
    flags = [objective.list_final_flags(goal) for goal in objective.goals.values()]
    return math.prod(map(len, flags)) - math.prod(map(sum, flags))


def list_goal_states(objective: Objective, goals: Sequence[Automaton]) -> np.ndarray:
    """Return those combinations, as `[combinations, goals]`."""
    flags = [objective.list_final_flags(goal) for goal in goals]
    is_final = np.all([*product(*flags)], 1)
    return np.array([*np.ndindex(*map(len, flags))], np.int32)[~is_final]


def _count_observations(space: dict[str, Any]) -> int:
    """`space` is the result of `describe_space`."""
    match space["type"]:
        case "Discrete":
            return space["n"]
        case "MultiDiscrete":
            return math.prod(np.ravel(space["nvec"]).tolist())
        case "MultiBinary":
            return 2 ** math.prod(space["shape"])
        case "Tuple":
            return math.prod(map(_count_observations, space["spaces"]))
        case "Dict":
            return math.prod(_count_observations(item) for _, item in space["spaces"])
    raise InputError(
        f"TabularQ needs discrete observations, and this env's have a {space['type']} space. "
        "Use BatchedPQN."
    )
