"""Selects the episodes that a report shows, and records them by running their seeds again."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from combatrl.arena.arena import Arena, FinishedEpisodes
from combatrl.arena.assignment import PolicyAssignment
from combatrl.arena.recording import EpisodeLog, Recording, ReplayError
from combatrl.envs.config.base import EnvConfig
from combatrl.evaluation.episodes import EpisodeHook, run_episodes
from combatrl.evaluation.metrics import get_metric_column, get_metric_sign

#: Steps times agents. A longer episode would make the report page too large to open.
MAX_RECORDED_ACTIONS = 200_000


class Highlight(NamedTuple):
    #: "typical" or "worst".
    kind: str
    policy_name: str
    config: EnvConfig
    assignment: PolicyAssignment
    seed_index: int
    length: int
    episode_return: float

    def create_recording(self, seeds: np.ndarray) -> Recording:
        """Run the episode again. `seeds` are those of the evaluation that selected it."""
        config, assignment, index = self.config, self.assignment, self.seed_index
        recording, episode_return = record_episode(config, assignment, seeds[index : index + 1])
        if (len(recording.actions), episode_return) != (self.length, self.episode_return):
            # A network's rounding depends on the batch size and can change an action, so run
            # the episode's original batch.
            env_index = index % config.evaluation_batch_size
            batch_seeds = seeds[index - env_index :][: config.evaluation_batch_size]
            recording, episode_return = record_episode(config, assignment, batch_seeds, env_index)
        if recording.checksums and episode_return != self.episode_return:
            detail = f"the return was {self.episode_return:g} and then {episode_return:g}"
            raise ReplayError(recording.seed, detail)
        return recording


def select_highlights(
    runs: Mapping[str, tuple[EnvConfig, PolicyAssignment, pd.DataFrame]], metric: str
) -> list[Highlight]:
    """Return the median and the worst episode of `runs`, ranked by `metric` and then by return."""
    scores, returns, lengths = (
        np.concatenate([rows[column] for *_, rows in runs.values()])
        for column in (get_metric_column(metric), "return", "length")
    )
    order, highlights = np.lexsort((returns, get_metric_sign(metric) * scores)), []
    for kind, index in (("typical", order[len(order) // 2]), ("worst", order[0])):
        run_index, seed_index = divmod(index, len(order) // len(runs))
        name, (config, assignment, _) = list(runs.items())[run_index]
        length = lengths[index]
        if length * len(assignment.all_agent_ids) <= MAX_RECORDED_ACTIONS:
            highlights.append(
                Highlight(kind, name, config, assignment, seed_index, length, returns[index])
            )
    return highlights


def record_episode(
    config: EnvConfig, assignment: PolicyAssignment, seeds: np.ndarray, env_index: int = 0
) -> tuple[Recording, float]:
    """Run `seeds` as one batch, and return the recording and the return of episode `env_index`."""
    hook = _RecordingHook(env_index)
    (episodes,) = run_episodes(config.without_recording(), assignment, seeds, [hook])
    return hook.recording, episodes.returns[env_index].mean()


class _RecordingHook(EpisodeHook):
    recording: Recording

    def __init__(self, env_index: int) -> None:
        self._env_index = env_index

    def on_batch_start(self, arena: Arena) -> None:
        self._log = EpisodeLog(arena.game, self._env_index)

    def on_step(self, arena: Arena, was_running: np.ndarray) -> None:
        if was_running[self._env_index]:
            self._log.add_step()

    def on_batch_end(self, arena: Arena, episodes: FinishedEpisodes) -> None:
        self.recording = self._log.create_recording(arena.seating)
