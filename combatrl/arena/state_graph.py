"""Enumerates the reachable states and transitions of a finite game, by stepping the game."""

from functools import cached_property
from itertools import islice, product

import numpy as np

from combatrl.arena.spec import ArenaSpec
from combatrl.arena.state_index import MISSING, StateIndex
from combatrl.games.temporal import FiniteGame
from combatrl.ltlf import Automaton

#: The successor of a transition that ends the episode.
ENDED = MISSING
_MAX_STATE_VALUES = 1 << 26
_MAX_LETTERS = 1 << 16
#: Each depth takes a batch of steps, however few states it has.
_MAX_DEPTH = 2000
_MAX_BATCH_SIZE, _MAX_BATCH_FEATURES = 1024, 1 << 22
_TRANSITIONS_PER_CHUNK = 1 << 16
#: The size probe ends after this many consecutive steps in which most states were already known.
_MAX_STALLED_STEPS = 16


class NotEnumerableError(Exception):
    """Raised when an exact computation is impossible or too large. The message gives the reason."""


class StateGraph:
    """The states in which an episode of `spec` can be running, indexed in breadth-first order.

    The states are the game's alone, without monitors or time. `index.tables` maps a row of
    `game.states` to its index in a kernel, through `find_state_index`.

    `successors`, `letters` and `last_letters` are `[states, joint_actions, chance_outcomes]`.
    The joint actions are the executed ones, after any slips. An illegal action is replaced by the
    agent's first legal one. A *letter* is an index into `letter_values [letters, atoms]`, the truth
    values of the goals' `atoms` after the step. `last_letters` applies to the horizon's last step.
    """

    def __init__(self, spec: ArenaSpec, max_transitions: int = FiniteGame.max_transitions) -> None:
        if not issubclass(spec.game_class, FiniteGame):
            raise NotEnumerableError(
                f"the states of {spec.game_name} cannot be enumerated (those of Stag Hunt, "
                "Pursuit, Office World and a plugin's game with is_enumerable = True can)"
            )
        feature_count = spec.create_game(1).observations.size
        game = spec.create_game(min(_MAX_BATCH_SIZE, _MAX_BATCH_FEATURES // feature_count + 1))
        assert isinstance(game, FiniteGame)
        self.game, self.objective = game, spec.objective
        self.horizon = spec.objective.horizon if spec.objective else game.max_steps
        goals = spec.objective.goals.values() if spec.objective else ()
        self.atoms = sorted({atom for goal in goals for atom in goal.atoms})
        self._atom_columns = [game.label_names.index(atom) for atom in self.atoms]

        action_count, agent_count = len(game.action_names), len(game.all_agent_ids)
        #: The number of transitions from each state.
        self.branch_count = action_count**agent_count * len(game.chance_probs)
        max_transitions = min(max_transitions, game.max_transitions)
        self._max_states = min(
            max_transitions // self.branch_count, _MAX_STATE_VALUES // game.states.shape[1]
        )
        self._check_state_count(game.count_min_states(self.horizon))
        initial_states = np.array([*islice(game.list_initial_states(), self._max_states + 1)])
        self._check_state_count(len(initial_states))
        #: `[joint_actions, agents]`, in the order of `all_agent_ids`.
        self.joint_actions = np.array([*product(range(action_count), repeat=agent_count)])
        self._probe_size(initial_states)

        self.index = StateIndex(game.states.shape[1])
        initial_indices = self.index.get_indices(initial_states, insert=True)
        weights = np.bincount(initial_indices, game.get_initial_weights())
        #: The probability of each initial state. They have the first indices.
        self.initial_probs = weights / weights.sum()
        self._explore_states()

    @cached_property
    def action_supports(self) -> np.ndarray:
        """`[states, agents, selected, executed]`: what each legal action can become by a slip."""
        game, states, batches = self.game, self.index.states, []
        for start in range(0, len(states), game.num_envs):
            game.load(states.take(np.arange(start, start + game.num_envs), 0, mode="wrap"), 0)
            is_legal = game.masks[:, game.agent_columns, :, None] > 0
            batches.append(is_legal & (game.get_slip_probabilities() > 0))
        return np.concatenate(batches)[: len(states)]

    def tabulate_automaton(self, automaton: Automaton) -> np.ndarray:
        """Return a goal's next state, as `[automaton states, letters]`."""
        letters = [dict(zip(self.atoms, values, strict=True)) for values in self.letter_values]
        states = range(automaton.num_states)
        return np.array([[automaton.step(state, letter) for letter in letters] for state in states])

    def _explore_states(self) -> None:
        letter_index, chunks = StateIndex(len(self.atoms)), []
        actions = self.joint_actions.repeat(len(self.game.chance_probs), 0)
        chance_indices = np.arange(self.branch_count) % len(self.game.chance_probs)
        chunk_size = _TRANSITIONS_PER_CHUNK // self.branch_count + 1
        for depth, states in self.index.iterate_breadth_first(self.horizon, chunk_size):
            if depth > _MAX_DEPTH:
                raise NotEnumerableError(f"some states take over {_MAX_DEPTH:,} steps to reach")
            inputs = (
                states.repeat(self.branch_count, 0),
                *(np.tile(actions, (len(states), 1)), np.tile(chance_indices, len(states))),
            )
            next_states, is_running, atom_values = self._step_states(*inputs, 0)
            successors = np.full(len(next_states), ENDED, np.int32)
            successors[is_running] = self.index.get_indices(
                next_states.compress(is_running, 0), insert=depth + 1 < self.horizon
            )
            self._check_state_count(len(self.index))
            letters = [letter_index.get_indices(atom_values, insert=True).astype(np.uint16)]
            if self.horizon == self.game.max_steps:
                atom_values = self._step_states(*inputs, self.horizon - 1)[2]
                letters.append(letter_index.get_indices(atom_values, insert=True).astype(np.uint16))
            if len(letter_index) > _MAX_LETTERS:
                raise NotEnumerableError(f"its labels have over {_MAX_LETTERS:,} combinations")
            chunks.append((successors, *letters))
        shape = len(self.index), len(self.joint_actions), -1
        columns = [np.concatenate(column).reshape(shape) for column in zip(*chunks, strict=True)]
        self.successors, self.letters, self.last_letters = columns[0], columns[1], columns[-1]
        self.letter_values = letter_index.states.astype(bool)

    def _probe_size(self, initial_states: np.ndarray) -> None:
        """Refuse a large game early, by random play.

        That finds a new state in most steps, where the search takes `branch_count` steps for each.
        """
        visited, rng = StateIndex(initial_states.shape[1]), np.random.default_rng(0)
        size, stalled_steps = self.game.num_envs, 0
        states, timesteps = rng.choice(initial_states, size), np.zeros(size, int)
        while stalled_steps < _MAX_STALLED_STEPS:
            previous_count = len(visited)
            visited.get_indices(states, insert=True)
            self._check_state_count(len(visited))
            stalled_steps = 0 if len(visited) - previous_count > size // 4 else stalled_steps + 1
            chance_indices = rng.integers(len(self.game.chance_probs), size=size)
            actions = rng.choice(self.joint_actions, size)
            states, is_running, _ = self._step_states(states, actions, chance_indices, 0)
            timesteps += 1
            has_ended = ~is_running | (timesteps == self.horizon)
            states[has_ended], timesteps[has_ended] = rng.choice(initial_states, has_ended.sum()), 0

    def _step_states(
        self, states: np.ndarray, actions: np.ndarray, chance_indices: np.ndarray, timestep: int
    ) -> tuple[np.ndarray, ...]:
        """Return each row's next state, whether the game continues, and the values of `atoms`."""
        game, batches = self.game, []
        for start in range(0, len(states), game.num_envs):
            rows = np.arange(start, start + game.num_envs) % len(states)
            game.load(states.take(rows, 0), timestep)
            game.actions[:, game.agent_columns] = actions.take(rows, 0)
            if not game.masks.all():
                is_legal = np.take_along_axis(game.masks, game.actions[..., None], 2)[..., 0]
                game.actions[:] = np.where(is_legal, game.actions, game.masks.argmax(2))
            game.step_deterministically(chance_indices[rows])
            game.label(self.horizon)
            atom_values = game.labels.take(self._atom_columns, 1)
            batches.append((game.states.copy(), ~game.terminated, atom_values))
        return tuple(np.concatenate(column)[: len(states)] for column in zip(*batches, strict=True))

    def _check_state_count(self, state_count: int) -> None:
        if state_count > self._max_states:
            raise NotEnumerableError(
                f"the game has {state_count:,} states or more, and with {self.branch_count:,} "
                f"transitions from each, the limit is {self._max_states:,} states"
            )
