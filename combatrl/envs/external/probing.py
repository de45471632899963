"""Describes an external env, and measures it with a few random steps. Each is done once."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from combatrl.arena.assignment import UniformActor
from combatrl.envs.external.description import EnvDescription, describe_env
from combatrl.envs.external.game import MIN_CREATION_TIMEOUT_SECONDS, ExternalGame
from combatrl.envs.external.stepper import ExternalRules
from combatrl.envs.external.worker import CLOSE, ForkedWorker, InlineWorker, WorkerError
from combatrl.system.global_generators import preserve_global_generators
from combatrl.validation.errors import InputError, RunError

_MIN_STEPS, _MAX_STEPS = 6, 100
#: An env with an unseeded generator passes each trial with a probability of at most 1/4.
_SHARED_STATE_TRIALS = 8
#: By factory id, labelling function and arguments. An entry keeps its factory alive.
_descriptions: dict[tuple[Any, ...], tuple[EnvDescription, Any]] = {}
#: By the id of a description.
_measurements: dict[int, "Measurement"] = {}


class Measurement(NamedTuple):
    step_seconds: float
    #: Whether there are two agents, whose first rewards do not have the same sign. If they earn
    #: nothing, whether they take turns.
    is_competitive: bool
    #: See `ExternalRules.shares_state`.
    shares_state: bool


def get_description(
    factory: Any, arguments: Any, labelling_function: Any, timeout: float, is_inline: bool
) -> EnvDescription:
    def handle_command(command: int, _: memoryview) -> EnvDescription | None:
        return None if command == CLOSE else describe_env(factory, arguments, labelling_function)

    key = id(factory), labelling_function, repr(sorted(arguments.items()))
    if key not in _descriptions:
        worker: Any = (InlineWorker if is_inline else ForkedWorker)(handle_command)
        with closing(worker):
            worker.submit(0)
            try:
                _descriptions[key] = (
                    worker.wait(max(timeout, MIN_CREATION_TIMEOUT_SECONDS)),
                    factory,
                )
            except WorkerError as error:
                raise InputError(str(error)) from error.__cause__
    return _descriptions[key][0]


def measure_env(rules: ExternalRules) -> Measurement:
    if (key := id(rules.description)) not in _measurements:
        rules = replace(rules, num_workers=int(rules.num_workers != 0), is_probe=True)
        with preserve_global_generators():
            try:
                env_count = 1 if rules.description.kind == "vector" else 2
                _measurements[key] = _measure_instances(rules, env_count)
            except RunError:
                # A process may be unable to hold two instances. Any other error recurs with one.
                _measurements[key] = _measure_instances(rules, 1)._replace(shares_state=True)
    return _measurements[key]


def _measure_instances(rules: ExternalRules, env_count: int) -> Measurement:
    agent_count, durations = len(rules.description.agent_ids), []
    first_rewards = np.zeros(agent_count)
    with closing(ExternalGame(rules, range(agent_count), env_count)) as game:
        for step in _run_random_steps(game, 1):
            durations.append(float(game.step_seconds[0]))
            if not first_rewards.any():
                first_rewards = game.components[0, :, 0].copy()
            if step >= _MIN_STEPS and (agent_count != 2 or first_rewards.any()):
                break
        shares_state = env_count > 1 and _detect_shared_state(game)
    is_opposed = (
        first_rewards.prod() <= 0 if first_rewards.any() else rules.description.kind == "aec"
    )
    return Measurement(min(durations), agent_count == 2 and bool(is_opposed), shares_state)


def _detect_shared_state(game: ExternalGame) -> bool:
    """Return whether the first env's steps are reproducible, but change when the second runs."""

    def record_steps(running_count: int) -> list[bytes]:
        arrays = game.observations, game.masks, game.components, game.terminated, game.truncated
        steps = islice(_run_random_steps(game, running_count), _MIN_STEPS)
        return [array[0].tobytes() for _ in steps for array in arrays]

    expected = record_steps(1)
    return all(record_steps(2) != expected == record_steps(1) for _ in range(_SHARED_STATE_TRIALS))


def _run_random_steps(game: ExternalGame, running_count: int) -> Iterator[int]:
    """Step the first `running_count` envs with the same actions in every call. Yield the count."""
    actor, agent_count = UniformActor(game.action_layout), game.masks.shape[1]
    rngs = list(map(np.random.default_rng, range(running_count)))
    game.terminated[:] = True
    for step in range(_MAX_STEPS):
        if game.terminated[0] or game.truncated[0]:
            game.seeds[:] = step * game.num_envs + np.arange(game.num_envs)
            game.reset(np.arange(game.num_envs) < running_count)
        for index, rng in enumerate(rngs):
            inputs = game.observations[index], game.masks[index], rng.random(agent_count)
            game.actions[index] = actor.select_actions(*inputs)
        game.step()
        yield step + 1
