"""A sweep file: an experiment with a `sweep` section. Reading one needs no Ray."""

import math
import warnings
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator

from combatrl.algorithms.catalog import is_batched_algorithm
from combatrl.algorithms.core.settings import NonNegativeInteger
from combatrl.algorithms.rllib_builtin.translation import LegacyKeyTranslator
from combatrl.envs.config.base import REPLAY_KEYS, REWARD_KEYS, TRAINING_KEYS, EnvConfig
from combatrl.envs.config.compatibility import check_env_compatibility
from combatrl.envs.registry import ENV_CONFIGS, get_config_class
from combatrl.evaluation.episodes import MAX_EPISODES
from combatrl.evaluation.metrics import (
    LOWER_IS_BETTER,
    RETURN,
    choose_default_metric,
    list_metric_names,
)
from combatrl.experiments.experiment import BaseExperiment, BatchedExperiment
from combatrl.experiments.files import (
    MAX_TRIALS,
    ExperimentSource,
    apply_experiment_overrides,
    parse_experiment,
    translate_if_legacy,
)
from combatrl.storage.run_layout import ENV_STEPS
from combatrl.tune.space import Axis, Params, build_overrides, find_varied_keys, format_params
from combatrl.validation.errors import InputError, SettingWarning, match_choice, prefix_errors
from combatrl.validation.settings import Count, Name, Settings, merge_settings, nest_value, one_of

MAX_SEEDS = 32
LEAST_SATISFIED = "least_satisfied_rate"
#: The keys of an experiment that a sweep refuses, each with its alternative.
REPLACED_KEYS = {
    "num_samples": "sweep.seeds or sweep.samples",
    "checkpoint_config": "sweep.rounds",
    "time_budget_s": f"stop.{ENV_STEPS}",
    "restore": "config.initial_weights",
}
_ENV = ("config", "env_config")
_RETURN_KEYS = (*REWARD_KEYS, "objective", "env_file")
_OPPONENT_KEYS = ("opponent_policy_ids", "opponent_profile_ids")


class SweepSettings(Settings):
    #: The keys to vary, each with a list of values or a range. Write a key as a dotted path, such
    #: as `reward_config.damage_dealt`. The prefixes `config.` and `config.env_config.` are
    #: optional.
    space: Annotated[dict[Name, Axis], Field(min_length=1, max_length=100)]
    #: How candidates are chosen. `grid` tries every combination. `random` and `optuna` try
    #: `samples` candidates, and `optuna` needs the package of that name.
    search: Annotated[str, one_of("search", ("grid", "random", "optuna"))] = "grid"
    #: How many candidates a random or Optuna search tries.
    samples: Annotated[Count, Field(le=MAX_TRIALS)] | None = None
    #: How the budget moves to the better candidates. `asha` stops the worse half after rounds 1, 2,
    #: 4 and so on. After each round, `pbt` gives the worst quarter the weights of the best, and
    #: perturbs their values.
    scheduler: Annotated[str, one_of("scheduler", ("none", "asha", "pbt"))] = "none"
    #: The budget is spent in this many parts. Each ends with a checkpoint and a scheduler decision.
    rounds: Annotated[Count, Field(le=1000)] = 4
    #: How many times each candidate is trained, each time with a different seed.
    seeds: Annotated[Count, Field(le=MAX_SEEDS)] = 3
    #: What ranks the candidates: a rate that `combatrl evaluate` reports, `least_satisfied_rate`
    #: (the worst agent's), `mean_length` or `mean_return`. The last is refused if the space changes
    #: a reward. The default is `satisfied_rate` with an objective, and otherwise `win_alive_rate`
    #: in combat and `win_rate` in Battle.
    metric: Name | None = None
    #: Whether the highest or the lowest `metric` is best. The default is `min` for losses, deaths,
    #: draws and timeouts, and otherwise `max`.
    mode: Annotated[str, one_of("mode", ("max", "min"))] | None = None
    #: The number of evaluation episodes for each seed. All candidates play the same ones.
    episodes: Annotated[Count, Field(le=MAX_EPISODES)] = 1000
    #: Keys of an env file that apply only to the evaluation episodes, on top of each candidate's
    #: own.
    judged_with: dict[str, Any] = Field({})
    #: How many of the best candidates are trained and evaluated again on new seeds, which decides
    #: their ranking.
    finalists: NonNegativeInteger = 2

    @model_validator(mode="after")
    def _check_search_fits_space(self) -> Self:
        if (self.search == "grid") != (self.samples is None):
            raise InputError("samples: is required for a random or Optuna search, and only there.")
        if self.search == "grid":
            for name in (name for name, axis in self.space.items() if axis.bounds):
                raise InputError(f"space.{name}: a range needs `search: random` or `optuna`.")
            if (size := math.prod(len(axis.labels) for axis in self.space.values())) > MAX_TRIALS:
                raise InputError(f"space: has {size:,} points, and the limit is {MAX_TRIALS:,}.")
        if self.scheduler == "pbt" and self.search == "optuna":
            raise InputError("scheduler: pbt is a search of its own. Start it from grid or random.")
        if self.scheduler != "none" and self.rounds < 2:
            raise InputError("rounds: a scheduler needs at least 2.")
        return self


class Candidate(NamedTuple):
    experiment: BaseExperiment
    #: The complete config of the env that it is evaluated in.
    evaluation_env: dict[str, Any]
    #: The warnings that its settings give.
    warning_messages: set[str]


class Sweep:
    def __init__(
        self, source: ExperimentSource, overrides: Mapping[str, Any], cpus: float = math.inf
    ) -> None:
        self.location, self._search_paths, self._cpus = source.location, source.search_paths, cpus
        self._translator, self._is_trusted = LegacyKeyTranslator(), source.is_trusted
        with prefix_errors(self.location):
            if len(source.experiments) != 1 or not isinstance(
                user_config := next(iter(source.experiments.values())), dict
            ):
                raise InputError(
                    "should hold one experiment, with a `sweep` section under its name."
                )
            self.name = str(next(iter(source.experiments)))
            content = self._apply_overrides(
                translate_if_legacy(user_config, self._translator), overrides
            )
            if "sweep" not in content:
                raise InputError("has no `sweep` section. Run it with `combatrl train`.")
            with prefix_errors("sweep"):
                self.settings = SweepSettings.parse(content.pop("sweep"))
            self.storage_path, self._content = content.pop("storage_path", None), content
            self._check_experiment(content)
            self.base = self._parse_experiment(content)
            self._env_keys = ["env_file", *get_config_class(self.base.env).model_fields]
            self._env_keys += self.base.env_config.get("env_kwargs", ())
            self.budget = int(self.base.stop[ENV_STEPS])
            with prefix_errors("sweep.space"):
                self._varied_keys = find_varied_keys(self.settings.space, self._env_keys)
                self._check_space()
            with prefix_errors("sweep.metric"):
                self.metric = self._choose_metric()
        is_minimized = self.metric in LOWER_IS_BETTER
        self.mode = self.settings.mode or ("min" if is_minimized else "max")

    @property
    def notes(self) -> list[str]:
        return self._translator.notes

    @property
    def differing_env_keys(self) -> list[str]:
        """The keys in which the candidates' evaluation envs differ."""
        ignored_keys = (*TRAINING_KEYS, *_OPPONENT_KEYS, *self.settings.judged_with)
        return [key for key in self._list_varied_env_keys() if key not in ignored_keys]

    def to_dict(self) -> dict[str, Any]:
        """Return the unresolved settings: resolved stages would ignore an override of the env."""
        section = self.settings.model_dump(mode="json", exclude_none=True)
        return {self.name: self._content | {"sweep": section}}

    def build_candidate(self, params: Params) -> Candidate:
        with prefix_errors(format_params(params)), warnings.catch_warnings(record=True) as recorded:
            warnings.simplefilter("always", SettingWarning)
            overrides = build_overrides(self.settings.space, params, self._env_keys)
            experiment = self._parse_experiment(self._apply_overrides(self._content, overrides))
            with prefix_errors("judged_with"):
                evaluation_env = self._load_evaluation_env(experiment).to_dict()
        warning_messages = {
            str(item.message) for item in recorded if item.category is SettingWarning
        }
        return Candidate(experiment, evaluation_env, warning_messages)

    def get_numeric_settings(self, params: Params) -> dict[str, float]:
        """Return the candidate's value of each varied numeric key, defaults included."""
        experiment = self.build_candidate(params).experiment
        with warnings.catch_warnings(action="ignore", category=SettingWarning):
            weights = get_config_class(experiment.env).load(_get_env_config(experiment)).weights
        settings = merge_settings(
            experiment.to_dict(), nest_value((*_ENV, "reward_config"), weights)
        )
        numbers = {}
        for keys in self._varied_keys:
            value: Any = settings
            for key in keys:
                value = value.get(key) if isinstance(value, dict) else None
            if type(value) in (int, float):
                numbers[".".join(keys).removeprefix("config.").removeprefix("env_config.")] = value
        return numbers

    def _apply_overrides(
        self, content: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        run = {key: content[key] for key in content.keys() & {"run"}}
        translated = translate_if_legacy(run | dict(overrides), self._translator)
        return apply_experiment_overrides(content, translated)

    def _parse_experiment(self, content: Mapping[str, Any]) -> BaseExperiment:
        experiment = parse_experiment(
            content, self._search_paths, self._cpus, self.notes, is_trusted=self._is_trusted
        )
        if not isinstance(experiment, BatchedExperiment):
            from combatrl.algorithms.rllib_builtin.actors import can_play_in_arena
            from combatrl.experiments.builtin_experiment import BuiltinExperiment

            assert isinstance(experiment, BuiltinExperiment)
            if (
                not can_play_in_arena(experiment.algorithm_config)
                or self.settings.scheduler == "pbt"
            ):
                raise InputError("run: with an LSTM, a filter or pbt, a sweep needs BatchedPPO.")
        return experiment

    def _load_evaluation_env(self, experiment: BaseExperiment) -> EnvConfig:
        """All candidates are evaluated against the same opponents."""
        content, base = (_get_env_config(item) for item in (experiment, self.base))
        if any(key in _OPPONENT_KEYS for key in self._list_varied_env_keys()):
            content = {key: value for key, value in content.items() if key not in _OPPONENT_KEYS}
            content |= {key: base[key] for key in _OPPONENT_KEYS if key in base}
        trained = get_config_class(experiment.env).load(_get_env_config(experiment))
        evaluation_config = trained.load(content, self.settings.judged_with, self._search_paths)
        if "env_file" in self.settings.judged_with:
            kept_keys = {
                k: content[k] for k in content if k in (*TRAINING_KEYS, "objective", "seats")
            }
            user_config = {k: v for k, v in self.settings.judged_with.items() if k != "env_file"}
            evaluation_config = trained.load(
                evaluation_config,
                {
                    k: v
                    for k, v in kept_keys.items()
                    if k != "seats" or not evaluation_config.specifies_players
                }
                | user_config,
            )
        with prefix_errors("gives other features than the candidate trains with"):
            resizes = (
                isinstance(experiment, BatchedExperiment)
                and experiment.config.architecture.is_entity_network
            )
            check_env_compatibility(trained, evaluation_config, resizes)
        if (
            evaluation_config.build_assignment().learners.keys()
            != trained.build_assignment().learners.keys()
        ):
            raise InputError("gives other learners than the candidate trains with.")
        return evaluation_config

    def _check_experiment(self, content: Mapping[str, Any]) -> None:
        if not is_batched_algorithm(content.get("run")) and (
            str(content.get("env")).casefold() not in map(str.casefold, ENV_CONFIGS)
        ):
            with prefix_errors(
                "env: a sweep of RLlib's own algorithms needs one of our ids. For others, use "
                "`run: BatchedPPO` or grid_search"
            ):
                match_choice("env id", content.get("env"), ENV_CONFIGS)
        stop = content.get("stop")
        if not isinstance(stop, dict) or [k for k in stop if stop[k] is not None] != [ENV_STEPS]:
            raise InputError(f"stop: candidates need the same budget, so give {ENV_STEPS} alone.")
        for key, alternative in REPLACED_KEYS.items():
            if key in content:
                raise InputError(f"{key}: a sweep takes {alternative} instead.")

    def _check_space(self) -> None:
        for keys in self._varied_keys:
            is_fixed = keys[0] not in ("config", "seats", "run") or keys == ("config", "seed")
            if is_fixed:
                raise InputError(f"{'.'.join(keys)} is the same for all candidates.")
        space = self.settings.space
        first = {name: axis.list_example_params()[0] for name, axis in space.items()}
        points = [
            first | {name: param}
            for name, axis in space.items()
            for param in axis.list_example_params()
        ]
        self.examples = [self.build_candidate(params) for params in points]
        # A sweep often compares a setting's effect with its absence, so warn only if all do.
        for message in sorted(set.intersection(*(item.warning_messages for item in self.examples))):
            warnings.warn(message, SettingWarning, stacklevel=2)
        if self.settings.scheduler == "pbt":
            shapes = {repr(_get_network_signature(item.experiment)) for item in self.examples}
            if len(shapes) > 1:
                raise InputError("pbt copies weights, so all candidates need the same network.")

    def _choose_metric(self) -> str:
        names: list[str] = []
        for example in self.examples:
            with warnings.catch_warnings(action="ignore", category=SettingWarning):
                env = get_config_class(self.base.env).load(example.evaluation_env)
            available = [
                *list_metric_names(env.outcome_names),
                *[LEAST_SATISFIED] * bool(env.goals),
            ]
            names = [name for name in available if name in names or not names]
        default = choose_default_metric(names)
        requested = self._translator.translate_metric(self.settings.metric or default).removeprefix(
            "env_runners/"
        )
        metric = match_choice("metric", requested.replace("episode_return_mean", RETURN), names)
        reward_keys = [key for key in self._list_varied_env_keys() if key in _RETURN_KEYS]
        if metric == RETURN and reward_keys:
            others = ", ".join(name for name in names if name != RETURN)
            raise InputError(
                f"the space changes {reward_keys[0]}, so the best {RETURN} would be that of the "
                f"candidate that pays most. Rank by an outcome: {others}."
            )
        return metric

    def _list_varied_env_keys(self) -> list[str]:
        keys = [
            keys[2] if keys[:2] == _ENV else keys[0]
            for keys in self._varied_keys
            if keys[:2] == _ENV or keys[0] == "seats"
        ]
        return list(dict.fromkeys(keys))


def _get_env_config(experiment: BaseExperiment) -> dict[str, Any]:
    return {
        k: v for k, v in experiment.env_config.items() if k not in (*REPLAY_KEYS, "append_mask")
    }


def _get_network_signature(experiment: BaseExperiment) -> object:
    assert isinstance(experiment, BatchedExperiment)
    env, config = get_config_class(experiment.env).load(experiment.env_config), experiment.config
    return (
        env.feature_names,
        env.build_assignment().learners,
        config.architecture,
        config.centralised_critic,
        config.critic_sizes,
    )
