"""The JSON Schemas of experiment files and sweep files."""

import re
from collections.abc import Callable, Iterable
from functools import partial

from combatrl.algorithms.catalog import BATCHED_ALGORITHMS
from combatrl.algorithms.core.settings import TrainingSettings
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.external.config import ExternalConfig
from combatrl.envs.registry import ENV_CONFIGS
from combatrl.experiments.experiment import BUDGET_METRICS, BatchedExperiment
from combatrl.experiments.files import GRID_KEY, RunSettings
from combatrl.schemas.annotations import Schema, convert_annotation, convert_model
from combatrl.schemas.env_files import (
    ENV_FILE_KEY,
    build_env_id_schema,
    build_env_overrides_schema,
    restrict_reward_components,
)
from combatrl.schemas.transforms import (
    Definitions,
    allow_grid_search,
    match_key,
    nest_schema,
    replace_value_schema,
)
from combatrl.storage.run_layout import ENV_STEPS
from combatrl.tune.space import Axis
from combatrl.tune.sweep_file import REPLACED_KEYS, SweepSettings
from combatrl.validation.settings import Number

#: Listed here because importing RLlib's registry takes seconds.
RLLIB_ALGORITHMS = (
    *("APPO", "BC", "CQL", "DQN", "DreamerV3"),
    *("IMPALA", "IQL", "MARWIL", "PPO", "SAC"),
)
_IS_BATCHED = match_key("run", BATCHED_ALGORITHMS)
_SWEEP_DESCRIPTION = "The keys to vary, and how the candidates are trained and ranked."


def convert_experiment() -> Schema:
    """Return the schema of one experiment, in which `config` is any mapping."""
    schema = convert_model(BatchedExperiment)
    properties = schema["properties"]
    properties |= convert_model(RunSettings)["properties"]
    properties["run"]["enum"] += RLLIB_ALGORITHMS
    properties["stop"]["anyOf"][0]["properties"] = {
        metric: convert_annotation(Number | None) for metric in BUDGET_METRICS
    }
    schema = replace_value_schema(schema, "env", build_env_id_schema())
    return replace_value_schema(schema, "config", convert_annotation(dict | None))


def build_experiment_file_schema() -> Schema:
    definitions = Definitions()
    add_grids = partial(allow_grid_search, definitions=definitions)
    return _build_file_schema(convert_experiment(), definitions, add_grids)


def build_sweep_file_schema() -> Schema:
    definitions, schema, sweep = Definitions(), convert_experiment(), convert_model(SweepSettings)
    properties = {k: v for k, v in schema["properties"].items() if k not in REPLACED_KEYS}
    properties["stop"]["anyOf"][0]["required"] = [ENV_STEPS]
    properties["sweep"] = sweep | {"description": _SWEEP_DESCRIPTION}

    # With `maxProperties`, yaml-language-server would not complete the first key.
    single_key = {"minProperties": 1, "not": {"type": "object", "minProperties": 2}}
    axis: Schema = convert_model(Axis) | single_key
    axis["properties"][GRID_KEY] = choices = axis["properties"]["choice"]
    # A plain list stands for `choice`.
    axis = definitions.create_reference(choices["anyOf"][0] | axis | {"type": ["object", "array"]})
    setting_keys = [
        key for cls in BATCHED_ALGORITHMS.values() for key in cls.get_usable_key_names()
    ]
    sweep["properties"]["space"]["additionalProperties"] = axis
    schema |= {"properties": properties, "required": ["run", "env", "stop", "sweep"]}
    file_schema = _build_file_schema(schema, definitions, lambda unchanged: unchanged)
    for env_id, config_class in ENV_CONFIGS.items():
        keys = dict.fromkeys([*setting_keys, ENV_FILE_KEY, *config_class.get_key_names()], axis)
        overrides = _allow_null(build_env_overrides_schema(config_class))
        rules = {
            "space": {"properties": keys} | _restrict_axis_names(keys),
            "judged_with": definitions.create_reference(overrides),
        }
        file_schema["additionalProperties"]["allOf"].append(
            {
                "if": {"allOf": [match_key("env", [env_id]), _IS_BATCHED]},
                "then": nest_schema("sweep", {"properties": rules}),
            }
        )
    return file_schema | {"maxProperties": 1}


def _restrict_axis_names(keys: Iterable[str]) -> Schema:
    """An axis is named after a key, or a path that starts with one, unless it has `options`."""
    pattern = rf"^(config\.)?(env_config\.)?(run|{'|'.join(map(re.escape, keys))})(\.|$)"
    message = "This is not a key of the algorithm or the env. Only `options` can have any name."
    return {
        "patternProperties": {pattern: {}},
        # `errorMessage` is an extension of yaml-language-server.
        "additionalProperties": {
            "type": "object",
            "required": ["options"],
            "errorMessage": message,
        },
    }


def _build_file_schema(
    experiment: Schema, definitions: Definitions, add_grids: Callable[[Schema], Schema]
) -> Schema:
    """Add the rules that select the keys of `config` by `run`, and of `env_config` by `env`.

    With RLlib's own algorithms, only `env_config` is checked: they also take legacy keys.
    """
    metric_name = {"anyOf": [{"enum": list(BUDGET_METRICS)}, {"pattern": "env_runners/"}]}
    batched_rule = nest_schema("stop", {"propertyNames": metric_name})
    batched_rule["propertyNames"] = {"enum": list(experiment["properties"])}
    rules = [{"if": _IS_BATCHED, "then": batched_rule}]
    for run, settings_class in BATCHED_ALGORITHMS.items():
        config = add_grids(nest_schema("config", _convert_algorithm_settings(settings_class)))
        rules.append({"if": match_key("run", [run]), "then": config})

    def build_env_rule(config_class: type[EnvConfig], *env_config_rules: Schema) -> Schema:
        overrides = _allow_null(build_env_overrides_schema(config_class))
        overrides = add_grids(nest_schema("env_config", overrides))["properties"]["env_config"]
        rule = nest_schema("env_config", definitions.create_reference(overrides))
        properties = {"curriculum": {"items": rule}, "evaluation_config": rule}
        all_rules = [rule, *(nest_schema("env_config", item) for item in env_config_rules)]
        return nest_schema("config", {"properties": properties, "allOf": all_rules})

    for env_id, config_class in ENV_CONFIGS.items():
        env_rule = build_env_rule(config_class, restrict_reward_components(config_class))
        rules.append({"if": match_key("env", [env_id]), "then": env_rule})
    is_external = nest_schema("env", {"type": "string", "not": {"enum": list(ENV_CONFIGS)}})
    rules.append(
        {"if": {"allOf": [_IS_BATCHED, is_external]}, "then": build_env_rule(ExternalConfig)}
    )
    experiment = add_grids(experiment) | {"additionalProperties": True, "allOf": rules}
    return {
        "type": "object",
        "minProperties": 1,
        "additionalProperties": experiment,
        "definitions": definitions,
    }


def _convert_algorithm_settings(settings_class: type[TrainingSettings]) -> Schema:
    """A key that the algorithm does not use may hold its default, as in a stored experiment."""
    schema = _allow_null(convert_model(settings_class))
    unused = {
        f"^{key}$": {"const": default}
        for key, default in settings_class().to_dict().items()
        if key not in schema["properties"]
    }
    return schema | {"patternProperties": unused}


def _allow_null(schema: Schema) -> Schema:
    """YAML reads a mapping with no entries as null."""
    return schema | {"type": ["object", "null"]}
