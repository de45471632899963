"""The per-episode outputs of an evaluation: the rollout file, and a line for each episode."""

import glob
import pickle
import shelve
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from combatrl.api.console import StatusPrinter
from combatrl.api.paths import check_new_file
from combatrl.arena.arena import FinishedEpisodes
from combatrl.system.atomic_writes import create_file, extend_directory
from combatrl.validation.errors import InputError


@dataclass
class EpisodeOutput:
    rollout_path: Path | None
    save_info: bool
    use_shelve: bool
    track_progress: bool
    rollouts: list[Any] = field(default_factory=list)
    _episode_count: int = 0

    def __post_init__(self) -> None:
        if path := self.rollout_path:
            # Some `dbm` backends add suffixes to the name.
            suffixed = path.parent.glob(f"{glob.escape(path.name)}.*") if self.use_shelve else ()
            for candidate in (path, *suffixed):
                check_new_file(candidate)
        elif self.save_info or self.use_shelve:
            raise InputError("--save-info and --use-shelve need --out FILE.pkl.")

    def report_episode(self, episode_return: float) -> None:
        self._episode_count += 1
        line = f"Episode {self._episode_count}: return {episode_return:g}"
        StatusPrinter(self.track_progress).print_line(line)

    def report_batch(self, episodes: FinishedEpisodes) -> FinishedEpisodes:
        for episode_return in episodes.returns.mean(1) if self.track_progress else ():
            self.report_episode(episode_return)
        return episodes

    def save_rollouts(self) -> None:
        if not (path := self.rollout_path):
            return
        if self.use_shelve:
            with (
                extend_directory(path.parent) as directory,
                shelve.open(str(directory / path.name), "n") as shelf,
            ):
                shelf["num_episodes"] = len(self.rollouts)
                shelf.update({str(index): rollout for index, rollout in enumerate(self.rollouts)})
        else:
            create_file(path, pickle.dumps(self.rollouts))
        self.rollouts.clear()
