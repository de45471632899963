"""Office World (Toro Icarte et al. 2018): one agent visits objects in twelve rooms."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from PIL import Image, ImageDraw

from combatrl.games.game import NO_EXTRA_COLUMNS, AgentStyle, ExtraColumns, GameEvent
from combatrl.games.temporal import FiniteGame, Rules, Steps
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import helper
from combatrl.validation.settings import one_of

#: A state is the cell `y * WIDTH + x`, where y grows upwards.
WIDTH, HEIGHT, ROOM_SIZE = 12, 9, 3
START_CELL = 1 * WIDTH + 2
MOVES = {"up": (0, 1), "right": (1, 0), "down": (0, -1), "left": (-1, 0)}
#: The label of each letter that the published reward machines use.
LETTER_LABELS = dict(
    zip("abcdefgn", ("a", "b", "c", "d", "mail", "coffee", "office", "plant"), strict=True)
)
LETTERS = {
    **{(1, 1): "a", (1, 7): "b", (10, 7): "c", (10, 1): "d"},
    **{(7, 4): "e", (8, 2): "f", (3, 6): "f", (4, 4): "g"},
    **dict.fromkeys([(4, 1), (7, 1), (4, 7), (7, 7), (1, 4), (10, 4)], "n"),
}
#: Pairs of neighbouring cells in different rooms, the lower or left one first.
_DOORS = {
    *(((x, y), (x + 1, y)) for x in (2, 5, 8) for y in (1, 7)),
    *(((x, 5), (x, 6)) for x in (1, 4, 7, 10)),
    *(((x, 2), (x, 3)) for x in (1, 10)),
}

_CELL_PIXELS, _WALL_PIXELS = 44, 4
_FLOOR_COLOR, _GRID_COLOR, _WALL_COLOR = (48, 53, 63), (36, 40, 48), (220, 224, 230)
_AGENT_COLOR, _CORNER_COLOR, _TEXT_COLOR = (86, 164, 255), (92, 100, 116), (255, 255, 255)
_LABEL_COLORS = {
    "mail": (176, 128, 24),
    "coffee": (140, 86, 52),
    "office": (128, 84, 176),
    "plant": (48, 128, 80),
}


class OfficeWorldRules(Rules):
    game_name: ClassVar[str] = "office_world"

    #: The step limit of an episode. It is also the default horizon of an objective.
    max_steps: Steps = 1000
    #: How the agent observes its cell. `coordinates` gives `x` and `y`. `one_hot` gives a flag for
    #: each column and row, which suits a network better.
    observation: Annotated[str, one_of("observation", ["coordinates", "one_hot"])] = "coordinates"

    @property
    def num_players(self) -> int:
        return 1

    @property
    def game_features(self) -> tuple[str, ...]:
        if self.observation == "coordinates":
            return ("x", "y")
        return (*(f"x_{x}" for x in range(WIDTH)), *(f"y_{y}" for y in range(HEIGHT)))

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(LETTER_LABELS.values())

    @property
    def step_limit(self) -> int:
        return self.max_steps


def move_agent(x: int, y: int, action_name: str) -> tuple[int, int]:
    """Return the position after a move. A wall leaves it unchanged."""
    target = x + MOVES[action_name][0], y + MOVES[action_name][1]
    is_same_room = (x // ROOM_SIZE, y // ROOM_SIZE) == tuple(v // ROOM_SIZE for v in target)
    return target if is_same_room or tuple(sorted([(x, y), target])) in _DOORS else (x, y)


class OfficeWorldGame(FiniteGame):
    """It pays no reward of its own, and only its step limit ends an episode."""

    action_names = tuple(MOVES)
    label_aliases = LETTER_LABELS
    label_events: ClassVar = {
        label: GameEvent(f"the agent is at {label!r}") for label in LETTER_LABELS.values()
    }

    def __init__(
        self,
        rules: OfficeWorldRules,
        controlled_indices: Sequence[int],
        num_envs: int,
        extra_columns: ExtraColumns = NO_EXTRA_COLUMNS,
    ) -> None:
        super().__init__(rules, controlled_indices, num_envs, extra_columns)
        self.states = np.zeros((num_envs, 1), np.int64)
        positions = [(x, y) for y in range(HEIGHT) for x in range(WIDTH)]
        targets = [[move_agent(*position, name) for name in MOVES] for position in positions]
        next_cells = np.array(targets) @ (1, WIDTH)
        labels = [[LETTERS.get(xy) == letter for letter in LETTER_LABELS] for xy in positions]
        features = np.array(positions)
        if rules.observation == "one_hot":
            features = np.hstack([np.eye(WIDTH)[features[:, 0]], np.eye(HEIGHT)[features[:, 1]]])
        self.observation_bounds = (0.0, float(features.max()))
        self._episode_arrays = (
            *(self.states, self.timesteps, self.terminated, self.truncated),
            *(np.array(labels), features.astype(np.float32), self.labels, self.observations),
        )
        inputs = self.actions, next_cells, self.max_steps
        self._step = _step_episodes.bind(num_envs, *inputs, *self._episode_arrays)

    def list_initial_states(self) -> list[tuple[int, ...]]:
        return [(START_CELL,)]

    def reset(self, mask: np.ndarray) -> None:
        _restart_episodes(self.num_envs, mask, 0, False, *self._episode_arrays)

    def load(self, states: np.ndarray, timestep: int) -> None:
        self.states[:], mask = states, np.ones(self.num_envs, bool)
        _restart_episodes(self.num_envs, mask, timestep, True, *self._episode_arrays)

    def step(self) -> None:
        self._step()

    def get_state_arrays(self) -> dict[str, np.ndarray]:
        y, x = np.divmod(self.states, WIDTH)
        return {"x": x, "y": y}

    def render_text(self, env_index: int) -> str:
        """Render the agent as `@`, objects as their letters, and walls as `|` and `-`."""
        symbols = LETTERS | {self._get_position(env_index): "@"}
        lines = [" -" * WIDTH]
        for y in reversed(range(HEIGHT)):
            cells, floors = "|", ""
            for x in range(WIDTH):
                cells += symbols.get((x, y), ".") + " |"[move_agent(x, y, "right") == (x, y)]
                floors += " " + " -"[move_agent(x, y, "down") == (x, y)]
            lines += [cells, floors] if floors.strip() else [cells]
        return "\n".join(lines)

    def list_agent_styles(self, env_index: int) -> list[AgentStyle]:
        return [AgentStyle(color=_AGENT_COLOR)]

    def draw(self, env_index: int) -> np.ndarray:
        size, margin = _CELL_PIXELS, _WALL_PIXELS // 2
        image = Image.new("RGB", (WIDTH * size + 2 * margin, HEIGHT * size + 2 * margin))
        drawer = ImageDraw.Draw(image)

        def get_box(x: int, y: int, inset: int = 0) -> tuple[int, int, int, int]:
            left, top = margin + x * size, margin + (HEIGHT - 1 - y) * size
            return left + inset, top + inset, left + size - 1 - inset, top + size - 1 - inset

        for x, y in np.ndindex(WIDTH, HEIGHT):
            drawer.rectangle(get_box(x, y), _FLOOR_COLOR, _GRID_COLOR)
        for (x, y), letter in LETTERS.items():
            label, box = LETTER_LABELS[letter], get_box(x, y, 2)
            drawer.rounded_rectangle(box, 5, _LABEL_COLORS.get(label, _CORNER_COLOR))
            center = (box[0] + box[2] + 1) / 2, (box[1] + box[3]) / 2
            drawer.text(center, label, _TEXT_COLOR, anchor="mm", font_size=12 if label[1:] else 20)
        for x, y in np.ndindex(WIDTH, HEIGHT):
            left, top, right, bottom = get_box(x, y, -margin)
            thickness = _WALL_PIXELS - 1
            walls = {
                "up": (left, top, right, top + thickness),
                "right": (right - thickness, top, right, bottom),
                "down": (left, bottom - thickness, right, bottom),
                "left": (left, top, left + thickness, bottom),
            }
            for name, box in walls.items():
                if move_agent(x, y, name) == (x, y):
                    drawer.rectangle(box, _WALL_COLOR)
        drawer.ellipse(get_box(*self._get_position(env_index), 10), _AGENT_COLOR, _TEXT_COLOR, 2)
        return np.array(image)

    def _get_position(self, env_index: int) -> tuple[int, int]:
        y, x = divmod(int(self.states[env_index, 0]), WIDTH)
        return x, y


@batch_kernel(chunk_size=1024)
def _restart_episodes(
    env_index: int,
    mask: np.ndarray,
    timestep: int,
    keeps_state: bool,
    states: np.ndarray,
    timesteps: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    *outputs: np.ndarray,
) -> None:
    if not mask[env_index]:
        return
    if not keeps_state:
        states[env_index, 0] = START_CELL
    timesteps[env_index], terminated[env_index], truncated[env_index] = timestep, False, False
    _write_outputs(env_index, states[env_index, 0], *outputs)


@batch_kernel(chunk_size=1024)
def _step_episodes(
    env_index: int,
    actions: np.ndarray,
    next_cells: np.ndarray,
    max_steps: int,
    states: np.ndarray,
    timesteps: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    *outputs: np.ndarray,
) -> None:
    if terminated[env_index] | truncated[env_index]:
        return
    action = actions[env_index, 0]
    if 0 <= action < next_cells.shape[1]:
        states[env_index, 0] = next_cells[states[env_index, 0], action]
    timesteps[env_index] += 1
    truncated[env_index] = timesteps[env_index] >= max_steps
    _write_outputs(env_index, states[env_index, 0], *outputs)


@helper
def _write_outputs(
    env_index: int,
    cell: int,
    cell_labels: np.ndarray,
    cell_features: np.ndarray,
    labels: np.ndarray,
    observations: np.ndarray,
) -> None:
    for label in range(cell_labels.shape[1]):
        labels[env_index, label] = cell_labels[cell, label]
    for feature in range(cell_features.shape[1]):
        observations[env_index, 0, feature] = cell_features[cell, feature]
