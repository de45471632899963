"""The repeated Stag Hunt: hare has a fixed payoff, and stag a higher one if both choose it."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from PIL import Image, ImageDraw

from combatrl.games.game import NO_EXTRA_COLUMNS, AgentStyle, ExtraColumns, GameEvent
from combatrl.games.temporal import FiniteGame, Payoff, Rules, Steps
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import fill_zeros, helper

ACTION_NAMES = ("hare", "stag")
#: A state is each player's latest action.
HARE, STAG, NO_PREVIOUS_ACTION = range(3)
FEATURES = ("player_0_hare", "player_0_stag", "player_1_hare", "player_1_stag", "unmirrored")
LABELS = (*FEATURES, "both_hare", "both_stag", "mirrored")

_CELL_PIXELS, _MARGIN = 110, 90
_BACKGROUND_COLOR = (24, 27, 33)
_CELL_COLOR = (48, 53, 63)
_HIGHLIGHT_COLOR = (52, 120, 200)
_TEXT_COLOR = (220, 224, 230)


class StagHuntRules(Rules):
    game_name: ClassVar[str] = "stag_hunt"
    payoff_keys = ("hare_payoff", "stag_payoff", "stag_fail_payoff")

    #: The number of rounds in an episode. It is also the default horizon of an objective.
    max_moves: Steps = 20
    #: The reward for hunting a hare, whatever the other player does.
    hare_payoff: Payoff = 3
    #: Each player's reward when both hunt the stag.
    stag_payoff: Payoff = 4
    #: The reward for hunting the stag alone.
    stag_fail_payoff: Payoff = 0

    @property
    def num_players(self) -> int:
        return 2

    @property
    def game_features(self) -> tuple[str, ...]:
        return FEATURES

    @property
    def label_names(self) -> tuple[str, ...]:
        return LABELS

    @property
    def step_limit(self) -> int:
        return self.max_moves


class StagHuntGame(FiniteGame):
    action_names = ACTION_NAMES
    label_events: ClassVar = {"both_stag": GameEvent("the players catch the stag")}

    def __init__(
        self,
        rules: StagHuntRules,
        controlled_indices: Sequence[int],
        num_envs: int,
        extra_columns: ExtraColumns = NO_EXTRA_COLUMNS,
    ) -> None:
        super().__init__(rules, controlled_indices, num_envs, extra_columns)
        self.states = np.zeros((num_envs, 2), np.int64)
        #: Indexed by the agent's action, then its partner's.
        self.payoffs = np.array(
            [[rules.hare_payoff] * 2, [rules.stag_fail_payoff, rules.stag_payoff]], np.float64
        )
        outputs = self.labels, self.observations, self.terminated, self.truncated
        self._episode_arrays = self.states, self.timesteps, *outputs
        inputs = self.actions, self.agent_columns, self.payoffs, self.max_steps
        self._step = _step_episodes.bind(num_envs, *inputs, self.components, *self._episode_arrays)

    def list_initial_states(self) -> list[tuple[int, ...]]:
        return [(NO_PREVIOUS_ACTION, NO_PREVIOUS_ACTION)]

    def reset(self, mask: np.ndarray) -> None:
        _restart_episodes(self.num_envs, mask, 0, *self._episode_arrays, False)

    def load(self, states: np.ndarray, timestep: int) -> None:
        self.states[:], mask = states, np.ones(self.num_envs, bool)
        _restart_episodes(self.num_envs, mask, timestep, *self._episode_arrays, True)

    def step(self) -> None:
        self._step()

    def get_state_arrays(self) -> dict[str, np.ndarray]:
        return {"action": self.states}

    def render_text(self, env_index: int) -> str:
        if self.timesteps[env_index] == 0:
            return "round 0"
        action_0, action_1 = (ACTION_NAMES[action] for action in self.states[env_index])
        return f"round {self.timesteps[env_index]}: player_0 {action_0}, player_1 {action_1}"

    def list_agent_styles(self, env_index: int) -> list[AgentStyle]:
        return [AgentStyle("selects the row"), AgentStyle("selects the column")]

    def draw(self, env_index: int) -> np.ndarray:
        """Render the payoff table, highlighting the latest round. player_0 selects the row."""
        image_size = _MARGIN + 2 * _CELL_PIXELS + 10
        image = Image.new("RGB", (image_size, image_size), _BACKGROUND_COLOR)
        drawer = ImageDraw.Draw(image)

        def draw_text(x: float, y: float, text: str) -> None:
            drawer.text((x, y), text, _TEXT_COLOR, anchor="mm", align="center", font_size=16)

        draw_text(_MARGIN / 2, _MARGIN / 2, f"round {self.timesteps[env_index]}")
        for action, name in enumerate(ACTION_NAMES):
            center = _MARGIN + (action + 0.5) * _CELL_PIXELS
            draw_text(_MARGIN / 2, center, f"player_0\n{name}")
            draw_text(center, _MARGIN / 2, f"player_1\n{name}")
        for row, column in np.ndindex(2, 2):
            x, y = _MARGIN + column * _CELL_PIXELS, _MARGIN + row * _CELL_PIXELS
            color = (
                _HIGHLIGHT_COLOR
                if self.states[env_index].tolist() == [row, column]
                else _CELL_COLOR
            )
            drawer.rectangle((x + 2, y + 2, x + _CELL_PIXELS - 2, y + _CELL_PIXELS - 2), color)
            payoffs = f"{self.payoffs[row, column]:g}, {self.payoffs[column, row]:g}"
            draw_text(x + _CELL_PIXELS / 2, y + _CELL_PIXELS / 2, payoffs)
        return np.array(image)


@batch_kernel(chunk_size=1024)
def _restart_episodes(
    env_index: int,
    mask: np.ndarray,
    timestep: int,
    states: np.ndarray,
    timesteps: np.ndarray,
    labels: np.ndarray,
    observations: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    keeps_state: bool,
) -> None:
    if not mask[env_index]:
        return
    state = states[env_index]
    if not keeps_state:
        state[0] = state[1] = NO_PREVIOUS_ACTION
    timesteps[env_index], terminated[env_index], truncated[env_index] = timestep, False, False
    _write_outputs(state[0], state[1], labels[env_index], observations[env_index])


@batch_kernel(chunk_size=1024)
def _step_episodes(
    env_index: int,
    actions: np.ndarray,
    agent_columns: np.ndarray,
    payoffs: np.ndarray,
    max_moves: int,
    components: np.ndarray,
    states: np.ndarray,
    timesteps: np.ndarray,
    labels: np.ndarray,
    observations: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    if terminated[env_index] | truncated[env_index]:
        fill_zeros(components[env_index])
        return
    action_0 = int(actions[env_index, agent_columns[0]] == STAG)
    action_1 = int(actions[env_index, agent_columns[1]] == STAG)
    states[env_index, 0], states[env_index, 1] = action_0, action_1
    components[env_index, agent_columns[0], 0] = payoffs[action_0, action_1]
    components[env_index, agent_columns[1], 0] = payoffs[action_1, action_0]
    timesteps[env_index] += 1
    truncated[env_index] = timesteps[env_index] >= max_moves
    _write_outputs(action_0, action_1, labels[env_index], observations[env_index])


@helper
def _write_outputs(
    action_0: int, action_1: int, labels: np.ndarray, observations: np.ndarray
) -> None:
    """Fill `labels` in the order of LABELS. Both players observe the first five."""
    labels[0], labels[1] = action_0 == HARE, action_0 == STAG
    labels[2], labels[3] = action_1 == HARE, action_1 == STAG
    labels[4] = action_0 != action_1
    labels[5], labels[6] = labels[0] & labels[2], labels[1] & labels[3]
    labels[7] = labels[5] | labels[6]
    for feature in range(len(FEATURES)):
        observations[0, feature] = observations[1, feature] = labels[feature]
