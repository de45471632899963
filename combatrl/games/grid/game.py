"""The `Game` base class of the gridworlds."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar

import numpy as np

from combatrl.games.game import NO_EXTRA_COLUMNS, AgentStyle, ExtraColumns, GameEvent
from combatrl.games.grid.beams import MAX_BEAM_CELLS
from combatrl.games.grid.encoders import MapRenderer
from combatrl.games.grid.kernels import Kernels
from combatrl.games.grid.labels import build_label_table, fill_labels
from combatrl.games.grid.maps import build_map_arrays
from combatrl.games.grid.observation_settings import ObservedRules
from combatrl.games.grid.rules import GridRules
from combatrl.games.grid.sprites import AGENT_COLORS
from combatrl.games.grid.windows import Observers
from combatrl.games.grid.world import ABSENT, AVATAR, CELL, TERMINATION, WALL, World
from combatrl.games.temporal import TemporalGame
from combatrl.jit.devices import to_numpy
from combatrl.validation.errors import InputError

MAX_CELLS_IN_BATCH = 1 << 27


class GridGame(TemporalGame):
    kernels: ClassVar[Kernels]
    label_events: ClassVar = {}

    def __init__(
        self,
        rules: GridRules,
        controlled_indices: Sequence[int],
        num_envs: int,
        extra_columns: ExtraColumns = NO_EXTRA_COLUMNS,
    ) -> None:
        super().__init__(rules, controlled_indices, num_envs, extra_columns)
        self.rules, num_agents = rules, rules.num_agents
        self._template, self.terrain = build_map_arrays(rules.rows, rules.legend, rules.wraps)
        num_cells = len(self._template.cells)
        if num_envs > (max_envs := MAX_CELLS_IN_BATCH // num_cells):
            raise InputError(
                f"num_envs must be from 1 to {max_envs:,} on this map; got {num_envs}."
            )
        self.world = World(
            np.zeros((num_envs, num_cells), CELL),
            np.zeros((num_envs, num_cells), np.uint8),
            np.zeros((num_envs, num_agents), AVATAR),
            np.zeros((num_envs, num_agents, len(rules.scalar_names)), np.float32),
            np.zeros((num_envs, 1 + num_agents * MAX_BEAM_CELLS), np.int32),
            np.zeros((num_envs, num_agents), np.int32),
            np.zeros((num_envs, len(rules.counter_names)), np.int64),
            *(self.streams, self.timesteps, self.terminated, self.truncated),
        )
        #: The game-specific arrays that a snapshot includes. `_build_data` may set them.
        self.custom_state: tuple[np.ndarray, ...] = ()
        is_changed = np.zeros(num_envs, bool)  # by the latest reset or step
        self._kernel_state = is_changed, self.world, self.terrain, self._build_data()
        termination = np.array([(rules.step_limit, *rules.random_termination)], TERMINATION)
        inputs = self.actions, self.agent_columns, termination
        self._step = self.kernels.step.bind(num_envs, *inputs, self.components, *self._kernel_state)
        self._label_table = build_label_table(rules.events, rules.all_agent_ids)
        state_arrays = self.world.avatars, self.world.scalars, self.world.cells
        self.observers = Observers(
            is_changed, self.controlled_indices, *state_arrays, self.observations
        )
        # For other rules, an adapter encodes the observations.
        self._observation_passes = (
            rules.create_encoder().bind(self.observers) if isinstance(rules, ObservedRules) else []
        )

    def reset(self, mask: np.ndarray) -> None:
        self.kernels.reset(self.num_envs, mask, self.seeds, self._template, *self._kernel_state)
        self._write_observations()

    def step(self) -> None:
        self._step()
        self._write_observations()

    def get_state_arrays(self) -> dict[str, np.ndarray]:
        world, (height, width) = self.world, self.rules.map_shape
        boards = world.cells.reshape(-1, height + 1, width + 1)[:, :height, :width]
        rows, columns = np.divmod(world.avatars["cell"], width + 1)
        is_present, scalar_names = world.avatars["is_present"], self.rules.scalar_names
        return {
            "timestep": self.timesteps,
            "row": np.where(is_present, rows, -1),
            "column": np.where(is_present, columns, -1),
            "facing": world.avatars["facing"],
            **{name.lower(): world.scalars[..., index] for index, name in enumerate(scalar_names)},
            **{grid.name.lower(): boards[grid.field] for grid in self.rules.grids},
        }

    def _write_labels(self, horizon: int) -> None:
        state_arrays = self.world.avatars, self.timesteps, self.terminated
        fill_labels(self.num_envs, self._label_table, *state_arrays, horizon, self.labels)

    def get_cuda_incompatibility(self) -> str | None:
        is_rgb = isinstance(self.rules, ObservedRules) and self.rules.observation == "rgb"
        return "`observation: rgb` is rendered on the CPU" if is_rgb else None

    def get_board(self, env_index: int) -> np.ndarray:
        """Return a `[rows, columns]` view of an episode's CELL records."""
        height, width = self.rules.map_shape
        cells = to_numpy(self.world.cells)[env_index]
        return cells.reshape(height + 1, width + 1)[:height, :width]

    def tallies(self) -> dict[str, np.ndarray]:
        """Return the count of each event so far in each episode."""
        return dict(
            zip(self.rules.counter_names, to_numpy(self.world.counters).T.copy(), strict=True)
        )

    def draw(self, env_index: int) -> np.ndarray:
        return self._renderer.render(to_numpy(self.world.cells)[env_index])

    def list_agent_styles(self, env_index: int) -> list[AgentStyle]:
        indices = range(len(self.all_agent_ids))
        return [AgentStyle("", AGENT_COLORS[index + 1], "triangle") for index in indices]

    def list_events(self, env_index: int) -> list[GameEvent]:
        event_bits = to_numpy(self.world.avatars)[env_index]["events"].tolist()
        return [
            GameEvent(event.text, event.is_key, agent_id)
            for agent_id, bits in zip(self.all_agent_ids, event_bits, strict=True)
            for index, event in enumerate(self.rules.events if bits else ())
            if event.text and bits >> index & 1
        ]

    def list_removed_agents(self, env_index: int) -> list[str]:
        is_present = to_numpy(self.world.avatars)[env_index]["is_present"]
        return list(compress(self.all_agent_ids, ~is_present))

    def render_text(self, env_index: int) -> str:
        """Render avatars as the last digit of their index, and items as their symbol or `*`."""
        board = self.get_board(env_index)
        characters = np.where(board["item"], "*", ".")
        for character, symbol in reversed([*self.rules.legend.items()]):
            if symbol.item and not character.isdigit():
                characters[board["item"] == symbol.item] = character.lower()
        for item, character in self.rules.item_characters.items():
            characters[board["item"] == item] = character
        characters[board["terrain"] == WALL] = "#"
        characters[board["terrain"] == ABSENT] = " "
        has_avatar = board["avatar"] > 0
        characters[has_avatar] = (board["avatar"][has_avatar] - 1) % 10
        return "\n".join(map("".join, characters))

    @abstractmethod
    def _build_data(self) -> Any:
        """Return the `data` argument of the game's reset and step functions."""

    @cached_property
    def _renderer(self) -> MapRenderer:
        return MapRenderer(self.rules)

    def _write_observations(self) -> None:
        for run_pass in self._observation_passes:
            run_pass()
