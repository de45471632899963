"""The arrays of a batch of Battle episodes."""

from collections.abc import Sequence

import numpy as np

from combatrl.games.battle import kernels, state
from combatrl.games.battle.bots import POLICY_NAMES
from combatrl.games.battle.geometry import make_obstacles_record
from combatrl.games.battle.labels import UNIT_LABELS, label_episodes
from combatrl.games.battle.navigation import make_search_scratch
from combatrl.games.battle.observations import list_action_names, list_feature_names
from combatrl.games.battle.rewards import DEFAULT_WEIGHTS, OUTCOME_NAMES
from combatrl.games.battle.scenario import BattleScenario
from combatrl.games.battle.waypoints import build_waypoint_graphs
from combatrl.games.combat.batch import UnitBatch
from combatrl.games.combat.labels import list_label_names
from combatrl.games.combat.scripts import Script, build_script_table
from combatrl.games.game import NO_EXTRA_COLUMNS, ExtraColumns

_PUBLIC_UNIT_FIELDS = ("present", "type_index", "healing_done", "healing_received")


class BattleBatch(UnitBatch):
    """Agents are the units of team 0, then those of team 1."""

    default_weights = DEFAULT_WEIGHTS
    outcome_names = OUTCOME_NAMES
    scenario: BattleScenario

    def __init__(
        self,
        setup: state.BattleSetup,
        scripts: Sequence[Script],
        controlled_indices: Sequence[int],
        num_envs: int,
        extra_columns: ExtraColumns = NO_EXTRA_COLUMNS,
    ) -> None:
        scenario, slot_counts = setup.scenario, (setup.ally_slots, setup.enemy_slots)
        self.action_names = list_action_names(*slot_counts)  # type: ignore[misc]
        super().__init__(
            num_envs,
            scenario.agent_ids,
            controlled_indices,
            list_feature_names(*slot_counts),
            list_label_names(scenario.agent_ids, UNIT_LABELS),
            scenario.count_steps(setup.ticks_per_step),
            extra_columns,
        )
        world = state.make_world_record(setup)
        self._allocate_state(scenario, scripts, world, state.EPISODE, state.UNIT)
        obstacles = make_obstacles_record(scenario)
        graphs = build_waypoint_graphs(setup, obstacles)
        records = world, obstacles, self.episode_records, self.units
        arrays = kernels.EpisodeArrays(
            *records,
            *(self._streams, self.controlled_indices, self._rankings),
            *(self.observations, self.masks, self.terminated, self.truncated),
        )
        self._reset_mask = np.zeros(num_envs, bool)
        tables = state.make_unit_templates(setup), state.make_spawn_tables(scenario)
        reset_inputs = self._reset_mask, self.seeds, *tables
        self._reset = kernels.reset_episodes.bind(num_envs, *reset_inputs, arrays)
        inputs = self.actions, build_script_table(scripts, POLICY_NAMES), self.seating
        navigation = graphs, make_search_scratch(num_envs, graphs)
        outputs = self.logs, self.components, self.outcomes
        self._step = kernels.step_episodes.bind(num_envs, *inputs, *navigation, *outputs, arrays)
        self._label = label_episodes.bind(num_envs, self.labels, *records)

    def reset(self, mask: np.ndarray) -> None:
        self._reset_mask[...] = mask
        self._reset()

    def step(self) -> None:
        self._step()

    def get_state_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: self.units[name] for name in _PUBLIC_UNIT_FIELDS}
        scores = {name: self.episode_records[name] for name in ("score_0", "score_1")}
        return super().get_state_arrays() | arrays | scores

    def _write_labels(self, horizon: int) -> None:
        self._label()
