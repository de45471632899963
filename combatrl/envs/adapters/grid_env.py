"""A gridworld as a PettingZoo parallel env, whose observations are dicts of fields."""

import hashlib
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict

from combatrl.envs.adapters.game_env import GameEnv
from combatrl.envs.adapters.parallel_env import Infos, translate_state_errors
from combatrl.games.grid.encoders import IdEncoder, ObservationEncoder
from combatrl.games.grid.game import GridGame
from combatrl.games.grid.observation_settings import check_observation_size
from combatrl.games.grid.rules import GridRules
from combatrl.games.grid.sprites import SPRITE_SIZE
from combatrl.games.grid.world import FACINGS
from combatrl.jit.batch import BoundKernel
from combatrl.validation.errors import InputError


class Snapshot(NamedTuple):
    """`checksum` covers the rules and `arrays`, so that invalid arrays never reach a kernel."""

    agents: tuple[str, ...]
    arrays: tuple[bytes, ...]
    rng_state: tuple[int, ...]
    checksum: str


class GridEnv(GameEnv[GridGame]):
    """Further keywords are the options of the game's rules.

    See docs/reference/games/gridworlds.md.
    """

    rules_class: ClassVar[type[GridRules]]
    game_class: ClassVar[type[GridGame]]
    rules: GridRules

    def __init__(
        self, *, render_mode: str | None = None, seed: int | None = None, **options: Any
    ) -> None:
        rules = self.rules_class.parse(options)
        self.metadata = {**self.metadata, "name": rules.game_name}  # type: ignore[misc]
        self.max_cycles, self._id_encoder = rules.step_limit, IdEncoder(rules)
        check_observation_size(self._id_encoder)
        self.state_space = Box(
            0, 255, (*(SPRITE_SIZE * side for side in rules.map_shape), 3), np.uint8
        )
        fields = {
            grid.name: Box(0, grid.max_value, self._id_encoder.shape, np.uint8)
            for grid in self._id_encoder.grids
        }
        fields |= {
            scalar.name: Box(0, scalar.max_value, scalar.shape, np.float32)
            for scalar in rules.scalars
        }
        game = self.game_class(rules, range(rules.num_agents), 1)
        super().__init__(rules, game, Dict(dict(sorted(fields.items()))), render_mode, seed)

        self._encodings: dict[ObservationEncoder, tuple[list[BoundKernel], np.ndarray]] = {}
        self._event_names, self._stride = rules.counter_names, rules.map_shape[1] + 1
        self._reward_keys = f"{rules.game_name}.reward", f"{rules.game_name}.collective_reward"
        self._scalars, offset = {}, 0
        for scalar in rules.scalars:
            index = slice(offset, offset + len(scalar.names)) if scalar.shape else offset
            self._scalars[scalar.name] = f"{rules.game_name}.{scalar.name.lower()}", index
            offset += len(scalar.names)

    def state(self) -> np.ndarray:
        """Return an RGB image of the whole map."""
        return self.game.draw(0)

    def encode_observations(self, encoder: ObservationEncoder) -> np.ndarray:
        """Return the observations `[agents, features]`, in a buffer that the next call reuses."""
        if encoder not in self._encodings:
            buffer: np.ndarray = np.zeros((1, self.rules.num_agents, encoder.size), encoder.dtype)
            observers = self.game.observers._replace(mask=np.ones(1, bool), observations=buffer)
            self._encodings[encoder] = encoder.bind(observers), buffer
        passes, buffer = self._encodings[encoder]
        for run_pass in passes:
            run_pass()
        return buffer[0]

    def get_state(self) -> Snapshot:
        arrays = tuple(array.tobytes() for array in self._get_state_arrays())
        return Snapshot(
            tuple(self.agents), arrays, self.get_rng_state(), self._compute_checksum(arrays)
        )

    @translate_state_errors()
    def set_state(self, state: Snapshot) -> None:
        if not isinstance(state, Snapshot) or state.checksum != self._compute_checksum(
            state.arrays
        ):
            raise InputError("state must come from get_state() of an env with the same options.")
        self._validate_snapshot(state.agents, 0)
        self.set_rng_state(state.rng_state)
        for array, content in zip(self._get_state_arrays(), state.arrays, strict=True):
            array.view(np.uint8).ravel()[:] = np.frombuffer(content, np.uint8)
        self.agents = list(state.agents)

    def _get_state_arrays(self) -> tuple[np.ndarray, ...]:
        return (*self.game.world, *self.game.custom_state, self.game.components)

    def _compute_checksum(self, arrays: tuple[bytes, ...]) -> str:
        rules = f"{self.rules.game_name} {self.rules.model_dump_json()}".encode()
        return hashlib.sha256(b"".join((rules, *arrays))).hexdigest()

    def _get_observations(self) -> dict[str, dict[str, np.ndarray]]:
        encoder, agents = self._id_encoder, self.possible_agents
        names = [grid.name for grid in encoder.grids]
        features = self.encode_observations(encoder)[:, : len(names) * encoder.area]
        grids = features.copy().reshape(len(agents), -1, *encoder.shape)
        observations = {}
        for agent, encoded, scalars in zip(
            agents, grids, self.game.world.scalars[0].copy(), strict=True
        ):
            observations[agent] = fields = dict(zip(names, encoded, strict=True))
            for name, (_, index) in self._scalars.items():
                fields[name] = scalars[index, ...]
        return observations

    def _get_infos(self) -> Infos:
        world, infos = self.game.world, {}
        avatars, all_scalars = world.avatars.tolist()[0], world.scalars.tolist()[0]
        (reward_key, total_key), total = self._reward_keys, sum([avatar[0] for avatar in avatars])
        for agent, avatar, scalars in zip(self.possible_agents, avatars, all_scalars, strict=True):
            reward, events, _, cell, _, facing, *_, is_present = avatar
            infos[agent] = info = {
                "position": (cell % self._stride, cell // self._stride),
                "facing": FACINGS[facing],
                "on_map": is_present,
                "events": _decode_events(events, self._event_names) if events else (),
                reward_key: reward,
                total_key: total,
            }
            for key, index in self._scalars.values():
                info[key] = scalars[index]
        return infos


@cache
def _decode_events(bits: int, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for bit_index, name in enumerate(names) if bits >> bit_index & 1)
