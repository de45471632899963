"""The JSON Schemas of env files, of `env_config`, and of scenario and balance files."""

from combatrl.arena.objective import SHAPING, VERDICT
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.objective_config import PLUGIN_REWARDS, RewardWeight
from combatrl.envs.config.objective_definitions import load_builtin_objectives
from combatrl.envs.external.config import ExternalConfig
from combatrl.envs.registry import BATTLE, COMBAT, COMBAT_TEAMS, ENV_CONFIGS
from combatrl.evaluation.balance.settings import BalanceSettings
from combatrl.games.battle.scenario import BattleScenario
from combatrl.games.combat.scenario import Scenario
from combatrl.schemas.annotations import Schema, convert_annotation, convert_model
from combatrl.schemas.transforms import (
    make_keys_optional,
    match_any_key,
    match_key,
    nest_schema,
    replace_value_schema,
)

ENV_FILE_KEY = "env_file"
_ENV_FILE_SCHEMA = {
    "type": "string",
    "description": "The env file to start from. The keys beside this one override the file's.",
}
_SCENARIO_KEYS = ENV_CONFIGS[COMBAT].exclusive_keys


def build_env_id_schema() -> Schema:
    """Any id outside our namespace may be an external env's."""
    external_id = {"type": "string", "pattern": "^(?!combatrl/)"}
    return {"anyOf": [{"enum": list(ENV_CONFIGS)}, external_id]}


def convert_env_config(config_class: type[EnvConfig]) -> Schema:
    """Return the schema of one env's keys, with the objectives and rewards of its game."""
    schema = convert_model(config_class)
    if config_class is ExternalConfig:
        return schema | {"additionalProperties": True}
    properties = schema["properties"]
    properties["objective"]["examples"] = list(load_builtin_objectives(config_class.game_name))
    properties["reward_config"]["anyOf"][0]["properties"] = {
        name: convert_annotation(RewardWeight) for name in _list_reward_components(config_class)
    }
    if "scenario" in properties:
        schema["required"].remove("scenario")
    return schema


def build_env_overrides_schema(config_class: type[EnvConfig]) -> Schema:
    """Return the schema of `env_config`, whose keys override those of an env file."""
    schema = make_keys_optional(convert_env_config(config_class))
    return schema | {"properties": {ENV_FILE_KEY: _ENV_FILE_SCHEMA, **schema["properties"]}}


def restrict_reward_components(config_class: type[EnvConfig]) -> Schema:
    """Return a rule that refuses unknown keys of `reward_config`, unless more may be defined."""
    names = {"propertyNames": {"enum": _list_reward_components(config_class)}}
    return {
        "if": {"not": match_any_key([ENV_FILE_KEY, "extra_rewards"])},
        "then": nest_schema("reward_config", names),
    }


def build_env_file_schema() -> Schema:
    """The conditions are those of `read_env_id`."""
    schemas = {env_id: convert_env_config(cls) for env_id, cls in ENV_CONFIGS.items()}
    battle_properties = schemas[BATTLE]["properties"]
    battle_properties["scenario"] = make_keys_optional(battle_properties["scenario"])
    # The single-agent keys extend the team env's, and any one of them selects that env.
    combat, teams = schemas[COMBAT], schemas.pop(COMBAT_TEAMS)
    single_agent_keys = [key for key in combat["properties"] if key not in teams["properties"]]
    combat["dependencies"] = dict.fromkeys(single_agent_keys, combat["required"])
    combat["required"] = teams["required"]

    conditions = {env_id: match_key("env_id", [env_id]) for env_id in schemas}
    conditions[COMBAT] = {
        "anyOf": [match_key("env_id", [COMBAT, COMBAT_TEAMS]), match_any_key(_SCENARIO_KEYS)],
        "not": conditions[BATTLE],
    }
    rules = []
    for env_id, schema in schemas.items():
        schema["allOf"] = [restrict_reward_components(ENV_CONFIGS[env_id])]
        if "scenario" in schema["properties"]:
            schema["allOf"].append(match_any_key(_SCENARIO_KEYS))
        rules.append({"if": conditions[env_id], "then": schema})
    external = convert_env_config(ExternalConfig)
    is_external = {"required": ["env_id"], "not": {"anyOf": list(conditions.values())}}
    return {
        "type": "object",
        "properties": {"env_id": external["properties"]["env_id"] | build_env_id_schema()},
        "required": ["env_id"],
        "allOf": [*rules, {"if": is_external, "then": external}],
    }


def build_scenario_file_schema() -> Schema:
    combat, battle = convert_model(Scenario), convert_model(BattleScenario)
    battle_keys = [key for key in battle["required"] if key not in combat["properties"]]
    return {"if": match_any_key(battle_keys), "then": battle, "else": combat}


def build_balance_file_schema() -> Schema:
    overrides, schema = (
        build_env_overrides_schema(ENV_CONFIGS[BATTLE]),
        convert_model(BalanceSettings),
    )
    for key, value_schema, json_types in (
        ("env_config", overrides, ["object", "string", "null"]),
        ("scenario", overrides["properties"]["scenario"], ["object", "null"]),
    ):
        schema = replace_value_schema(schema, key, value_schema | {"type": json_types})
    return schema


def _list_reward_components(config_class: type[EnvConfig]) -> list[str]:
    game_name = config_class.game_name
    objectives = load_builtin_objectives(game_name).values()
    names = [*config_class.game_class.default_weights, VERDICT, SHAPING, *PLUGIN_REWARDS[game_name]]
    names += [name for objective in objectives for name in objective.handcrafted]
    return list(dict.fromkeys(names))
