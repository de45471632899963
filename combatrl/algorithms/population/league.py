"""Self-play's pool of opponents, with the trained policy's score against each.

Opponents are sampled as in prioritised fictitious self-play (Vinyals et al. 2019, Nature 575).
"""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from combatrl.algorithms.core.settings import EXPLOITER, SelfPlaySettings
from combatrl.policies.files import remove_policy, save_policy
from combatrl.policies.policy import Policy
from combatrl.policies.tensor_layout import StoredArrays, load_arrays
from combatrl.storage.run_layout import LEAGUE_TABLE, POLICY_METADATA_FILE
from combatrl.validation.paths import DEPENDENCIES_DIRECTORY

#: A score is an exponential moving average over about this many episodes.
_SCORE_WINDOW = 200
#: An opponent that always loses keeps this sampling weight, so that a regression is detected.
_MIN_PRIORITY = 0.02
_SNAPSHOT_GROUPS = ("snapshots", "exploiter_snapshots")

#: The trained policy's wins, draws and losses, by opponent name.
OutcomeCounts = dict[str, np.ndarray]


@dataclass
class Opponent:
    """Checkpoints store these fields by name."""

    name: str
    #: A snapshot's network, and the step count at which it was taken. A bot has neither.
    weights: StoredArrays | None = None
    env_steps: int = 0
    results: np.ndarray = field(default_factory=lambda: np.zeros(3, int))
    #: The trained policy's recent win rate, with a draw as half a win.
    score: float = 0.5


class OpponentSpec(NamedTuple):
    """What an env runner needs in order to sample one opponent."""

    name: str
    weights: StoredArrays | None
    #: It sums to 1 over the exploiter's snapshots, and over all other opponents.
    probability: float
    is_exploiter: bool = False


class League:
    def __init__(self, settings: SelfPlaySettings) -> None:
        self._settings = settings
        self.bots = [Opponent(name) for name in settings.bots]
        #: A snapshot keeps its index until it is evicted.
        self.snapshots: list[Opponent] = []
        #: These keep the learner from forgetting attacks that the exploiter has abandoned.
        self.exploiter_snapshots: list[Opponent] = []
        self.has_exploiter_started = False

    def is_snapshot_due(self, env_steps: int) -> bool:
        interval = self._settings.snapshot_every
        latest_step = max((snapshot.env_steps for snapshot in self.snapshots), default=0)
        return env_steps // interval > latest_step // interval or not (self.bots or self.snapshots)

    def is_exploiter_due(self, env_steps: int) -> bool:
        """Whether the next batch is the exploiter's first."""
        settings = self._settings
        is_pending = bool(settings.exploiter_share) and not self.has_exploiter_started
        return is_pending and env_steps >= settings.exploiter_start

    def add_snapshot(self, weights: StoredArrays, env_steps: int) -> None:
        self._insert_snapshot(self.snapshots, Opponent(f"step_{env_steps:012}", weights, env_steps))

    def add_exploiter_snapshot(self, weights: StoredArrays, env_steps: int) -> None:
        snapshot = Opponent(f"{EXPLOITER}_{env_steps:012}", weights, env_steps)
        self._insert_snapshot(self.exploiter_snapshots, snapshot)

    def record_outcomes(self, outcomes: OutcomeCounts) -> None:
        for opponent in (*self.bots, *self.snapshots, *self.exploiter_snapshots):
            if (counts := outcomes.get(opponent.name)) is not None and (total := counts.sum()):
                opponent.results += counts
                rate = 1 - (1 - 1 / _SCORE_WINDOW) ** total
                opponent.score += rate * ((counts[0] + counts[1] / 2) / total - opponent.score)

    def list_opponents(self) -> list[OpponentSpec]:
        """Return the bots, then the learner's snapshots, then the exploiter's."""
        exponent, bot_fraction = self._settings.focus, self._settings.bot_share
        fractions = (bot_fraction, 1 - bot_fraction) if self.bots and self.snapshots else (1, 1)
        specs = []
        for group, fraction, is_exploiter in (
            (self.bots, fractions[0], False),
            (self.snapshots, fractions[1], False),
            (self.exploiter_snapshots, 1, True),
        ):
            priorities = [(1 - opponent.score) ** exponent + _MIN_PRIORITY for opponent in group]
            for opponent, priority in zip(group, priorities, strict=True):
                probability = float(fraction * priority / sum(priorities))
                specs.append(
                    OpponentSpec(opponent.name, opponent.weights, probability, is_exploiter)
                )
        return specs

    def build_table(self) -> list[dict[str, Any]]:
        """The table omits the exploiter's snapshots, which a run does not publish."""
        specs = [spec for spec in self.list_opponents() if not spec.is_exploiter]
        return [
            {
                "name": opponent.name,
                **dict(zip(("wins", "draws", "losses"), opponent.results.tolist(), strict=True)),
                "score": float(opponent.score),
                "chance": spec.probability,
            }
            for opponent, spec in zip((*self.bots, *self.snapshots), specs, strict=True)
        ]

    def compute_metrics(self) -> dict[str, Any]:
        """Snapshots are aggregated, because their names change and Tune's columns are fixed."""
        scores = [snapshot.score for snapshot in self.snapshots] or [np.nan]
        return {
            "num_snapshots": len(self.snapshots),
            "snapshot_score_mean": float(np.mean(scores)),
            "snapshot_score_min": float(np.min(scores)),
            "bot_score": {_get_stable_name(bot.name): float(bot.score) for bot in self.bots},
        }

    def save_snapshots(self, template: Policy, directory: Path) -> None:
        """Write each snapshot as a policy, and the table as league.json. Modifies `template`."""
        directory.mkdir(exist_ok=True)
        for metadata_file in directory.glob(f"step_*/{POLICY_METADATA_FILE}"):
            remove_policy(metadata_file.parent)
        for snapshot in self.snapshots:
            assert snapshot.weights
            load_arrays(template.network, snapshot.weights)
            template.metadata.env_steps = snapshot.env_steps
            save_policy(template, directory / snapshot.name)
        (directory / LEAGUE_TABLE).write_text(json.dumps(self.build_table(), indent=2) + "\n")

    def get_state(self) -> dict[str, Any]:
        return {"has_exploiter_started": self.has_exploiter_started} | {
            group: list(map(asdict, getattr(self, group))) for group in ("bots", *_SNAPSHOT_GROUPS)
        }

    def set_state(self, state: Mapping[str, Any], env_steps: int) -> None:
        """`env_steps` is the checkpoint's step count."""
        settings = self._settings
        is_past_start = bool(settings.exploiter_share) and env_steps > settings.exploiter_start
        self.has_exploiter_started = state.get("has_exploiter_started", is_past_start)
        entries = {_get_stable_name(entry["name"]): entry for entry in state["bots"]}
        for bot, entry in zip(self.bots, state["bots"], strict=False):
            if _is_copy_of(bot.name, entry["name"]):
                entries.setdefault(_get_stable_name(bot.name), entry)
        self.bots = [
            Opponent(**entries.get(_get_stable_name(bot.name), {}) | {"name": bot.name})
            for bot in self.bots
        ]
        for group in _SNAPSHOT_GROUPS:
            stored_entries = state.get(group, [])[: settings.max_snapshots]
            setattr(self, group, [Opponent(**entry) for entry in stored_entries])

    def _insert_snapshot(self, group: list[Opponent], snapshot: Opponent) -> None:
        """A full `group` evicts the snapshot with the closest neighbours, to span the whole run."""
        if len(group) < self._settings.max_snapshots:
            group.append(snapshot)
            return
        snapshot_steps = [existing.env_steps for existing in group]
        sorted_steps = np.array([0, *sorted(snapshot_steps), snapshot.env_steps])
        evicted_step = sorted_steps[1 + np.argmin(sorted_steps[2:] - sorted_steps[:-2])]
        group[snapshot_steps.index(evicted_step)] = snapshot


def _is_copy_of(name: str, original_name: str) -> bool:
    """Release 0.2 made no copy of a saved policy, and named it by its original path."""
    prefix = re.escape(re.sub(":.*/", ":", original_name))
    return bool(re.fullmatch(f"{prefix}-[0-9a-f]{{12}}", _get_stable_name(name)))


def _get_stable_name(name: str) -> str:
    """Name a run's copy of a saved policy without the run's path, which a move changes."""
    return re.sub(f":.*/{DEPENDENCIES_DIRECTORY}/", ":", name)
