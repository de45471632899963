"""The episode statistics that `BoolRewardWrapper` records."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict


class EpisodeRecord(TypedDict):
    episode: int
    #: The total step count over all episodes, at the end of this one.
    t_end: int
    ep_len: int
    start_step: int
    #: Both of these are 1 if the formula was satisfied, and otherwise 0.
    cum_reward: float
    objective_cum_reward: float
    learner_cum_reward: float
    handcrafted_cum_reward: float | None


class EpisodeLog:
    def __init__(self, agents: Iterable[Any]) -> None:
        self.records: dict[Any, list[EpisodeRecord]] = {agent: [] for agent in agents}
        self.step_count = 0

    def add_episode(
        self,
        length: int,
        verdicts: Mapping[Any, float],
        returns: Mapping[Any, float],
        is_handcrafted: bool,
    ) -> None:
        for agent, records in self.records.items():
            record = EpisodeRecord(
                episode=len(records) + 1,
                t_end=self.step_count,
                ep_len=length,
                start_step=self.step_count - length + 1,
                cum_reward=verdicts[agent],
                objective_cum_reward=verdicts[agent],
                learner_cum_reward=returns[agent],
                handcrafted_cum_reward=returns[agent] if is_handcrafted else None,
            )
            records.append(record)
