"""What the replays with one record per step share: those of every env but combat."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from combatrl.games.replay_format import METADATA_FILE, SUMMARY_FILE
from combatrl.replays.animation import require
from combatrl.validation.errors import prefix_errors
from combatrl.validation.json_files import read_json
from combatrl.validation.settings import Count, StoredModel

#: The frame rate aims at this playback duration, within these bounds.
_TARGET_SECONDS, _MIN_FPS, _MAX_FPS = 30, 2, 15


def choose_frame_rate(frame_count: int) -> float:
    return min(max(frame_count / _TARGET_SECONDS, _MIN_FPS), _MAX_FPS)


class StepFrame(StoredModel):
    step: int
    rewards: dict[str, float]
    labels: list[str]


class StepSummary(StoredModel):
    seed: int
    steps: Count
    returns: dict[str, float]

    @classmethod
    def read(cls, directory: Path, expected_seed: int) -> Self:
        content = read_json(directory / SUMMARY_FILE)
        with prefix_errors(directory / SUMMARY_FILE):
            summary = cls.parse(content)
            message = f"seed is {summary.seed}, but {METADATA_FILE} has {expected_seed}."
            require(summary.seed == expected_seed, message)
        return summary

    @property
    def ending(self) -> str:
        return f"ended after {self.steps:,} steps"

    def check_frames(self, frames: Sequence[StepFrame], agent_ids: Iterable[str]) -> None:
        """Check the step count and the returns."""
        returns = dict.fromkeys(agent_ids, 0.0)
        for step, frame in enumerate(frames, 1):
            require(frame.step == step, f"has step {frame.step}; expected step {step}.")
            for agent in returns:
                returns[agent] += frame.rewards.get(agent, math.nan)
        message = f"has {len(frames)} steps, but {SUMMARY_FILE} counts {self.steps}."
        require(len(frames) == self.steps, message)
        for agent, actual in returns.items():
            expected = self.returns.get(agent, math.nan)
            require(
                math.isclose(actual, expected, rel_tol=1e-6, abs_tol=1e-6),
                f"the rewards of {agent} do not add up to its return in {SUMMARY_FILE}.",
            )
