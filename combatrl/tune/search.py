"""Tune's search algorithms and schedulers, configured for a sweep."""

import random
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
from ray import tune
from ray.tune.search.variant_generator import generate_variants

from combatrl.experiments.schedulers import Asha
from combatrl.ray_support.tune_controller import SynchronousPbt
from combatrl.tune.candidate import ROUND, SCORE
from combatrl.tune.space import Axis, Params
from combatrl.tune.sweep_file import Sweep
from combatrl.validation.errors import InputError

#: ASHA continues one trial in this many at each rung.
_REDUCTION_FACTOR = 2
_STARTUP_TRIALS = 5


def list_planned_params(sweep: Sweep) -> list[Params] | None:
    """Return all candidates, or None if the search is adaptive."""
    settings = sweep.settings
    if settings.search == "optuna":
        return None
    is_grid = settings.search == "grid"
    # Numbered, since Tune gives `.` and `/` in a key meanings of its own.
    space = {
        str(index): tune.grid_search(axis.labels) if is_grid else _make_domain(axis)
        for index, axis in enumerate(settings.space.values())
    }
    rng = np.random.default_rng(sweep.base.seed)

    def generate_params() -> Iterator[Params]:
        while True:
            yield from (
                _name_params(sweep, spec) for _, spec in generate_variants(space, random_state=rng)
            )
            if is_grid:
                return

    return list(islice(generate_params(), settings.samples))


class OptunaSearcher:
    """Tune's OptunaSearch, which can be told of the candidates of a sweep that is resumed."""

    def __init__(self, sweep: Sweep, num_known: int) -> None:
        try:
            import optuna
        except ImportError:
            raise InputError("search: optuna needs a package: pip install optuna") from None
        from ray.tune.search.optuna import OptunaSearch

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._sweep = sweep
        # A resumed search must not draw its first candidates again.
        seed = (sweep.base.seed or 0) + num_known
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_STARTUP_TRIALS)
        space = {str(n): _make_domain(axis) for n, axis in enumerate(sweep.settings.space.values())}
        self._search = OptunaSearch(space, SCORE, sweep.mode, sampler=sampler)
        self._asked: set[str] = set()

    def ask(self, name: str) -> Params:
        self._asked.add(name)
        return _name_params(self._sweep, self._search.suggest(name))

    def tell(self, name: str, params: Params, score: float | None) -> None:
        if name in self._asked:
            result = None if score is None else {SCORE: score}
            self._search.on_trial_complete(name, result, error=score is None)
        elif score is not None:
            self._search.add_evaluated_point(
                {str(n): params[key] for n, key in enumerate(self._sweep.settings.space)}, score
            )


def make_scheduler(
    sweep: Sweep,
    build_config: Callable[[Params], dict[str, Any]],
    read_earlier_rows: Callable[[], Mapping[str, list[dict[str, Any]]]],
) -> Any:
    """`read_earlier_rows` returns the metrics that each trial logged before a resume."""
    settings = sweep.settings
    if settings.scheduler == "asha":
        # The budget ends a trial, so `max_t` only places the rungs.
        asha = Asha(
            ROUND, SCORE, sweep.mode, settings.rounds, 1, _REDUCTION_FACTOR, stop_last_trials=True
        )
        asha.replay(read_earlier_rows())
        return asha
    if settings.scheduler == "pbt":
        # PBT draws from the global generators.
        random.seed(sweep.base.seed)
        np.random.seed(sweep.base.seed)
        mutations = {
            name: _make_domain(axis) if axis.bounds else axis.labels
            for name, axis in settings.space.items()
        }

        def explore(config: dict[str, Any]) -> dict[str, Any]:
            return build_config(
                {
                    name: axis.clip_param(config["params"][name])
                    for name, axis in settings.space.items()
                }
            )

        return SynchronousPbt(
            *(ROUND, SCORE, sweep.mode),
            perturbation_interval=1,
            hyperparam_mutations={"params": mutations},
            custom_explore_fn=explore,
            log_config=False,
            synch=True,
        )
    return None


def _make_domain(axis: Axis) -> Any:
    if axis.randint:
        return tune.randint(axis.randint[0], axis.randint[1] + 1)
    if axis.bounds:
        return (tune.uniform if axis.uniform else tune.loguniform)(*axis.bounds)
    return tune.choice(axis.labels)


def _name_params(sweep: Sweep, indexed_values: Mapping[str, Any]) -> Params:
    values = (indexed_values[str(index)] for index in range(len(sweep.settings.space)))
    plain = (value.item() if isinstance(value, np.generic) else value for value in values)
    return dict(zip(sweep.settings.space, plain, strict=True))
