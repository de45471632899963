"""The arrays of a batch of combat episodes."""

from collections.abc import Sequence

import numpy as np

from combatrl.games.combat.actions import ACTION_NAMES
from combatrl.games.combat.event_log import EVENT, get_log_capacity
from combatrl.games.combat.kernels import reset_episodes, step_episodes
from combatrl.games.combat.labels import label_episodes, list_label_names
from combatrl.games.combat.observations import list_feature_names
from combatrl.games.combat.rewards import DEFAULT_WEIGHTS, OUTCOME_NAMES
from combatrl.games.combat.scenario import BaseScenario
from combatrl.games.combat.scripts import Script, build_script_table
from combatrl.games.combat.state import (
    EPISODE,
    UNIT,
    Setup,
    make_initial_units,
    make_rankings,
    make_world_record,
)
from combatrl.games.game import NO_EXTRA_COLUMNS, ExtraColumns, Game
from combatrl.games.streams import STREAM_WORDS

_PUBLIC_UNIT_FIELDS = (
    *("x", "y", "vx", "vy", "hp", "max_hp", "range", "cooldown", "team", "alive", "target"),
    *("damage_dealt", "damage_taken"),
)


class UnitBatch(Game):
    """The state that Combat and Battle share. Events are logged only if `num_envs` is 1."""

    observation_bounds = (-1.0, 1.0)

    def _allocate_state(
        self,
        scenario: BaseScenario,
        scripts: Sequence[Script],
        world: np.ndarray,
        episode_dtype: np.dtype,
        unit_dtype: np.dtype,
    ) -> None:
        self.scenario, self.scripts, self.world = scenario, tuple(scripts), world
        self.ticks_per_step = int(world["ticks_per_step"][0])
        num_envs, num_units = self.seating.shape
        capacity = get_log_capacity(num_units, self.ticks_per_step) if num_envs == 1 else 0
        self.episode_records = np.zeros(num_envs, episode_dtype)
        self.units = np.zeros((num_envs, num_units), unit_dtype)
        self.logs = np.zeros((num_envs, capacity), EVENT)
        self._streams = np.zeros((num_envs, STREAM_WORDS), np.uint64)
        self._rankings = make_rankings(scenario, self.controlled_indices.tolist(), num_envs)

    def get_state_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: self.units[name] for name in _PUBLIC_UNIT_FIELDS}
        return arrays | {"tick": self.episode_records["tick"]}


class CombatBatch(UnitBatch):
    """Agents are the scenario's units in id order."""

    action_names = ACTION_NAMES
    default_weights = DEFAULT_WEIGHTS
    outcome_names = OUTCOME_NAMES

    def __init__(
        self,
        setup: Setup,
        scripts: Sequence[Script],
        controlled_indices: Sequence[int],
        num_envs: int,
        extra_columns: ExtraColumns = NO_EXTRA_COLUMNS,
    ) -> None:
        features = list_feature_names(setup.ally_slots, setup.enemy_slots)
        all_agent_ids = setup.scenario.agent_ids
        labels = list_label_names(all_agent_ids)
        super().__init__(
            num_envs,
            all_agent_ids,
            controlled_indices,
            features,
            labels,
            setup.scenario.count_steps(setup.ticks_per_step),
            extra_columns,
        )
        self._allocate_state(setup.scenario, scripts, make_world_record(setup), EPISODE, UNIT)
        self._initial_units = make_initial_units(setup.scenario)
        common_arrays = (
            self.world,
            self.episode_records,
            self.units,
            self._streams,
            self.controlled_indices,
            self._rankings,
            self.observations,
            self.masks,
            self.terminated,
            self.truncated,
        )
        self._reset_arrays = (self.seeds, self._initial_units, *common_arrays)
        inputs = (self.actions, build_script_table(scripts), self.seating)
        outputs = (self.logs, self.components, self.outcomes)
        self._step = step_episodes.bind(num_envs, *inputs, *outputs, *common_arrays)
        self._label = label_episodes.bind(num_envs, self.labels, *common_arrays[:3])

    def reset(self, mask: np.ndarray) -> None:
        reset_episodes(self.num_envs, mask, *self._reset_arrays)

    def step(self) -> None:
        self._step()

    def _write_labels(self, horizon: int) -> None:
        self._label()
