"""Runs Tune's trials in the calling process, which then needs no Ray."""

import random
import traceback
from collections import deque
from collections.abc import Callable
from functools import cached_property, partial
from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np
from ray.air.execution._internal import TrackedActor
from ray.train._internal.session import _FutureTrainingResult
from ray.tune import TuneError

from combatrl.jit.graphs import run_concurrently
from combatrl.ray_support.deferred_start import defer_ray_start
from combatrl.ray_support.tune_controller import StatelessController


class InProcessController(StatelessController):
    """Up to `max_trials` take turns on the CPU, and run their CUDA graphs concurrently."""

    def __init__(self, max_trials: int = 1, **options: Any) -> None:
        super().__init__(**options | {"reuse_actors": False})
        self._actor_manager = _ActorManager(
            max_trials, has_scheduler=bool(options.get("scheduler"))
        )
        self._class_cache = SimpleNamespace(get=lambda actor_class: actor_class)

    def count_concurrent_trials(self) -> int:
        return 1

    def _schedule_trial_save(self, trial: Any, result: Any = None) -> Any:
        """PBT resolves the returned future, for which Tune's class calls `ray.get`."""
        saving = super()._schedule_trial_save(trial, result)
        return saving and saving.future


class _Task(_FutureTrainingResult):
    """A call that runs once, when its outcome is first read."""

    def __init__(self, call: Callable[[], Any], on_result: Any = None, on_error: Any = None):
        self._call, self._on_result, self._on_error = call, on_result, on_error

    @property
    def has_run(self) -> bool:
        return "_outcome" in vars(self)

    def resolve(self, block: bool = True) -> Any:
        return self._outcome[0]

    def report_outcome(self, actor: TrackedActor) -> None:
        result, error = self._outcome
        if callback := self._on_error if error else self._on_result:
            callback(actor, error or result)

    @cached_property
    def _outcome(self) -> tuple[Any, TuneError | None]:
        try:
            return self._call(), None
        except (Exception, SystemExit):
            return None, TuneError(traceback.format_exc())


class _ActorManager:
    """The part of `RayActorManager` that TuneController calls, for `max_actors` live actors."""

    num_actor_tasks = 0

    def __init__(self, max_actors: int, has_scheduler: bool) -> None:
        self._max_actors, self._has_scheduler = max_actors, has_scheduler
        self._constructors: dict[TrackedActor, Callable[[], Any]] = {}
        self._live_actors_to_ray_actors_resources: dict[TrackedActor, tuple[Any, None]] = {}
        self._actor_ids = count()
        #: The queue of each live actor.
        self._tasks: dict[TrackedActor, deque[_Task]] = {}
        self._random_state = random.getstate(), np.random.get_state()

    @property
    def num_pending_actors(self) -> int:
        return len(self._constructors)

    @property
    def num_total_actors(self) -> int:
        return len(self._constructors) + len(self._tasks)

    def add_actor(self, cls: type, kwargs: Any, resource_request: Any, **callbacks: Any) -> Any:
        actor = TrackedActor(next(self._actor_ids), **callbacks)
        self._constructors[actor] = partial(cls, **kwargs)
        return actor

    def next(self, timeout: float) -> bool:
        """Start the next actor, or report one task's outcome."""
        tasks = {actor: queue[0] for actor, queue in self._tasks.items() if queue}
        if self._constructors and len(self._tasks) < self._max_actors:
            self._start_actor(next(iter(self._constructors)))
        elif tasks:
            if not any(task.has_run for task in tasks.values()):
                run_concurrently([task.resolve for task in tasks.values()])
            actor = next(actor for actor, task in tasks.items() if task.has_run)
            self._tasks[actor].popleft().report_outcome(actor)
        return True

    def schedule_actor_task(
        self,
        tracked_actor: TrackedActor,
        method_name: str,
        args: Any = (),
        kwargs: Any = None,
        on_result: Any = None,
        on_error: Any = None,
        _return_future: bool = False,
    ) -> _Task | None:
        if tracked_actor not in self._tasks:
            return None
        instance, _ = self._live_actors_to_ray_actors_resources[tracked_actor]
        method = partial(getattr(instance, method_name), *args, **kwargs or {})
        task = _Task(partial(self._call, method), on_result, on_error)
        self._tasks[tracked_actor].append(task)
        return task

    def clear_actor_task_futures(self, tracked_actor: TrackedActor) -> None:
        if tracked_actor in self._tasks:
            self._tasks[tracked_actor].clear()

    def remove_actor(
        self, tracked_actor: TrackedActor, kill: bool, stop_future: Any = None
    ) -> bool:
        """Return False, which tells the controller that there is nothing to wait for."""
        self._constructors.pop(tracked_actor, None)
        if tracked_actor in self._tasks:
            stop_future.resolve()
            del self._tasks[tracked_actor], self._live_actors_to_ray_actors_resources[tracked_actor]
        return False

    def cleanup(self) -> None:
        self._tasks.clear()
        self._live_actors_to_ray_actors_resources.clear()

    def _start_actor(self, actor: TrackedActor) -> None:
        def on_result(_: TrackedActor, instance: Any) -> None:
            self._tasks[actor] = deque()
            self._live_actors_to_ray_actors_resources[actor] = instance, None
            actor._on_start(actor)

        create_actor = defer_ray_start()(self._constructors.pop(actor))
        _Task(partial(self._call, create_actor), on_result, actor._on_error).report_outcome(actor)

    def _call(self, function: Callable[[], Any]) -> Any:
        """Trials seed the global generators, from which the schedulers draw too."""
        if not self._has_scheduler:
            return function()
        self._swap_random_state()
        try:
            return function()
        finally:
            self._swap_random_state()

    def _swap_random_state(self) -> None:
        python_state, numpy_state = self._random_state
        self._random_state = random.getstate(), np.random.get_state()
        random.setstate(python_state)
        np.random.set_state(numpy_state)
