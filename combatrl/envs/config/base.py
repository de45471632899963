"""`EnvConfig`: a loaded env file, which resolves to an `ArenaSpec`.

Each base class adds one job: `EnvFileConfig` reads files, `GameConfig` describes the game, and
`ObjectiveConfig` builds the objective and the reward weights.
"""

import json
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from pydantic import model_validator

from combatrl.arena.arena import Arena
from combatrl.arena.assignment import Player, PolicyAssignment
from combatrl.arena.builder import build_arena
from combatrl.arena.recording import Recording
from combatrl.arena.replay import save_replay, stream_replay
from combatrl.arena.spec import ArenaSpec
from combatrl.arena.user_functions import FunctionActor, PolicyFunction, index_features
from combatrl.envs.config.objective_config import PLUGIN_REWARDS, ObjectiveConfig
from combatrl.envs.config.objective_definitions import require_goals
from combatrl.envs.config.run_references import resolve_run_paths
from combatrl.envs.config.seat_map import PlayerLoader, SeatMap
from combatrl.envs.config.shield_config import load_shield, resolve_shielded_agents
from combatrl.games.game import Game
from combatrl.games.replay_format import ReplayRecord
from combatrl.jit.devices import CPU
from combatrl.validation.errors import InputError, prefix_errors, warn_no_effect
from combatrl.validation.settings import Fraction, Seed

#: The keys that control recording, and have no effect on an episode.
REPLAY_KEYS = ("capture_replays", "replay_sample_rate", "replay_dir")
#: The keys that affect only rewards.
REWARD_KEYS = ("reward_config", "shaping", "reward_mode", "extra_rewards")
#: The keys that affect rewards or observations, but not the game's dynamics.
TRAINING_KEYS = (
    *(*REWARD_KEYS, "temporally_extended", "stop_when_satisfied", "shaping_gamma"),
    *("stop_when_decided", "observation", "fully_observable", "egocentric", "rgb_resize"),
)
#: The scripted policies that plugins have registered, by game name and policy name.
PLUGIN_POLICIES: defaultdict[str, dict[str, PolicyFunction]] = defaultdict(dict)
_MAX_AGENTS_PER_BATCH, _MAX_VALUES_PER_BATCH = 8192, 1 << 23


class EnvConfig(ObjectiveConfig):
    """It holds the content of every file that it references, so `to_dict()` is portable."""

    #: Whether a trained policy samples its actions by default, as mixed strategies require.
    samples_by_default: ClassVar[bool] = False
    #: For a game that runs scripted policies itself, the script of a player that has none.
    _default_script: ClassVar[Any] = None

    #: Who controls each agent, by agent id or a pattern such as `team0_*`. An entry is `learner`,
    #: `learner:NAME`, a scripted policy, or a saved policy (`run:DIRECTORY` or
    #: `sampled:DIRECTORY`). From a list of entries, or a mapping from entry to weight, one is
    #: sampled for each episode.
    seats: SeatMap | None = None
    #: Whether finished episodes are saved as replays.
    capture_replays: bool = False
    #: The fraction of finished episodes that `capture_replays` saves. The default is 1.
    replay_sample_rate: Fraction | None = None
    #: The directory to which `capture_replays` writes. The default is `replays`.
    replay_dir: str | None = None
    #: The seed that the env uses until a reset gives one. Training has its own, `config.seed`.
    seed: Seed | None = None

    def to_arena_spec(self, assignment: PolicyAssignment | None = None) -> ArenaSpec:
        """Resolve this config, with `assignment` instead of its own if one is given."""
        replay_directory = Path(self.replay_dir or "replays")
        spec = ArenaSpec(
            game_name=self.game_name,
            game_class=self.game_class,
            rules=self._create_rules(),
            assignment=assignment or self.build_assignment(),
            reward_weights=self.weights,
            default_script=self._default_script,
            objective=self._objective,
            reward_functions=self._reward_functions,
            seed=self.seed or 0,
            replay_directory=replay_directory.expanduser() if self.capture_replays else None,
            replay_sample_rate=self.replay_sample_rate or 1.0,
            replay_env_config=self._dump_replay_config(),
            side_mirror=self.side_mirror,
            mirrored_agent_ids=self.mirrored_agent_ids,
        )
        if not (agent_ids := self.shielded_agent_ids):
            return spec
        config_json = json.dumps(spec.replay_env_config)
        return replace(spec, shield=load_shield(spec, agent_ids, config_json))

    @property
    def shielded_agent_ids(self) -> Sequence[str]:
        return list(self.goals) if self.shield is True else self.shield or []

    def create_arena(
        self,
        num_envs: int,
        seed: int | ArrayLike | None = None,
        *,
        autoreset: bool = True,
        assignment: PolicyAssignment | None = None,
        device: str = CPU,
    ) -> Arena:
        spec = self.to_arena_spec(assignment)
        return build_arena(spec, num_envs, seed, autoreset=autoreset, device=device)

    def make_game(self, assignment: PolicyAssignment, num_envs: int) -> Game:
        return self.to_arena_spec(assignment).create_game(num_envs)

    def suggest_longer_episodes(self, ends_early: bool) -> list[str]:
        """Describe the settings that delay the game's own ending, or else the horizon."""
        return []

    def without_recording(self) -> Self:
        return self.model_copy(update=dict.fromkeys(REPLAY_KEYS) | {"capture_replays": False})

    def stream_replay(
        self, recording: Recording, abridge: bool = True
    ) -> tuple[str, Iterator[ReplayRecord]]:
        """Return the name and the records of an episode's replay, by repeating its actions.

        `abridge` limits the size of a long episode's replay, as a report requires.
        """
        return stream_replay(self.to_arena_spec(recording.build_assignment()), recording, abridge)

    def save_replay(self, parent: Path, recording: Recording) -> Path:
        return save_replay(self.to_arena_spec(recording.build_assignment()), parent, recording)

    def build_assignment(self) -> PolicyAssignment:
        seats = self.default_seats if self.seats is None else self.seats
        return PolicyAssignment(
            self.all_agent_ids, PlayerLoader(self).load_pools(seats, self.all_agent_ids)
        )

    @property
    def default_seats(self) -> SeatMap:
        """The value of `seats` where that key is not set."""
        return {}

    @property
    def specifies_players(self) -> bool:
        return self.seats is not None

    @property
    def verified_agent_ids(self) -> Sequence[str]:
        """The agents whose deviations an equilibrium check covers. Others are part of the env."""
        return self.build_assignment().agent_ids

    @property
    def policy_names(self) -> Sequence[str]:
        return (*self.get_builtin_policy_names(), *PLUGIN_POLICIES[self.game_name])

    @property
    def evaluation_batch_size(self) -> int:
        """The largest `num_envs` for evaluation within the limits on agents and memory."""
        num_agents = len(self.all_agent_ids)
        values_per_env = num_agents * len(self.feature_names) + self.state_size
        return max(
            1, min(_MAX_AGENTS_PER_BATCH // num_agents, _MAX_VALUES_PER_BATCH // values_per_env)
        )

    @abstractmethod
    def _create_rules(self) -> Any:
        """Return the first argument of `game_class`."""

    def _create_player(self, name: str, policy_name: str | None, script: Any = None) -> Player:
        """The player has an actor if a plugin registered `policy_name`."""
        if not (function := PLUGIN_POLICIES[self.game_name].get(policy_name or "")):
            return Player(name, script=script)
        features = self.game_features
        actor = FunctionActor(name, function, index_features(features))
        return Player(name, script=script, actor=actor, samples=True, num_features=len(features))

    def _dump_replay_config(self) -> dict[str, Any]:
        """Omit the policies, shield and plugins' rewards, which re-simulation does not need."""
        omitted_keys = ("seats", "shield", *REPLAY_KEYS)
        config = {key: value for key, value in self.to_dict().items() if key not in omitted_keys}
        names = sorted(self.reward_config.keys() - PLUGIN_REWARDS[self.game_name].keys())
        return config | {"reward_config": {name: self.reward_config[name] for name in names}}

    def _resolve_objective_and_seats(self) -> None:
        self._resolve_rewards()
        if isinstance(self.shield, list):
            self.shield = resolve_shielded_agents(self.shield, list(self.goals))
        if self.seats is not None:
            with prefix_errors("seats"):
                self.seats = resolve_run_paths(self.seats, self._search_paths)
                self.build_assignment()
        if self._objective:
            with prefix_errors("objective"):
                require_goals(self.goals, self.build_assignment().agent_ids)

    @model_validator(mode="after")
    def _validate_replay_keys(self) -> Self:
        if self.capture_replays and self.replay_sample_rate == 0:
            raise InputError(
                "replay_sample_rate: 0 captures nothing, though capture_replays is true. "
                "Increase it, or omit it to capture every episode."
            )
        for key in ("replay_sample_rate", "replay_dir"):
            if getattr(self, key) and not self.capture_replays:
                warn_no_effect(key, "capture_replays is false.")
        return self
