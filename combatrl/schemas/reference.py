"""Renders every config key as Markdown tables, for the manual's reference."""

import json
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from combatrl.algorithms.catalog import BATCHED_ALGORITHMS, DEFAULT_ALGORITHM
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.combat_teams import UnitsConfig
from combatrl.envs.config.temporal import GridConfig, TemporalConfig
from combatrl.envs.external.config import ExternalConfig
from combatrl.envs.registry import ENV_CONFIGS
from combatrl.evaluation.balance.settings import BalanceSettings
from combatrl.games.battle.scenario import BattleScenario
from combatrl.games.combat.scenario import Scenario
from combatrl.schemas.annotations import Schema, convert_model, get_json_type, list_alternatives
from combatrl.schemas.experiment_files import convert_experiment
from combatrl.tune.sweep_file import SweepSettings
from combatrl.validation.settings import Settings

#: By section title, the classes whose keys several envs share. A base precedes its subclasses.
_ENV_BASE_CLASSES: dict[str, type] = {
    "Env files": EnvConfig,
    "Combat and Battle": UnitsConfig,
    "Other games": TemporalConfig,
    "Gridworlds": GridConfig,
}
_TYPE_NAMES = {"array": "list", "object": "mapping", None: "any"}
_LOWER_BOUND_OPERATORS = {"exclusiveMinimum": ">", "minimum": "≥"}
_UPPER_BOUND_OPERATORS = {"exclusiveMaximum": "<", "maximum": "≤"}
#: An upper bound from here on only guards against overflow, so the tables omit it.
_MIN_OMITTED_BOUND = 10**9


class KeyRow(NamedTuple):
    """One row of a table. Each field is Markdown, except `key`."""

    #: The dotted path. `NAME` stands for any key of a mapping, and `[]` for any item of a list.
    key: str
    type: str
    default: str
    description: str


class Section(NamedTuple):
    title: str
    introduction: str
    rows: list[KeyRow]


def format_config_reference() -> str:
    """Return every config key as Markdown: a `##` heading and a table for each section."""
    return "\n\n".join(
        f"## {section.title}\n\n{section.introduction}\n\n{format_key_table(section.rows)}"
        for section in list_reference_sections()
    )


def format_key_table(rows: Iterable[KeyRow]) -> str:
    lines = [("Key", "Type", "Default", "Description"), ("---",) * 4]
    lines += [(f"`{row.key}`", *row[1:]) for row in rows]
    return "\n".join(
        f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |" for line in lines
    )


def list_reference_sections() -> list[Section]:
    """A section omits the keys that it shares unchanged with the section that it extends."""
    experiment_rows = list(_list_rows(convert_experiment()))
    training_rows = _list_model_rows(BATCHED_ALGORITHMS[DEFAULT_ALGORITHM])
    sections = [
        Section("Experiment files", "These keys go under an experiment's name.", experiment_rows),
        Section(
            DEFAULT_ALGORITHM,
            f"These keys go under `config` with `run: {DEFAULT_ALGORITHM}`. For your own env, some "
            "defaults are chosen to suit it, and `combatrl train --dry-run` shows them.",
            training_rows,
        ),
    ]
    for run, settings_class in BATCHED_ALGORITHMS.items():
        if run != DEFAULT_ALGORITHM:
            rows = _list_model_rows(settings_class)
            introduction = f"These keys go under `config` with `run: {run}`. "
            introduction += _describe_shared_keys(rows, training_rows)
            sections.append(Section(run, introduction, _subtract_rows(rows, training_rows)))
    sweep_introduction = "A sweep file is an experiment file that also has these under `sweep`."
    sections += [
        Section("Sweep files", sweep_introduction, _list_model_rows(SweepSettings)),
        Section(
            "Balance files",
            "These are the keys of `combatrl balance FILE`.",
            _list_model_rows(BalanceSettings),
        ),
        *_list_env_sections(),
    ]
    for game, scenario_class in (("Combat", Scenario), ("Battle", BattleScenario)):
        introduction = "These keys go in a scenario file, or under `scenario` in an env file."
        sections.append(
            Section(f"{game} scenarios", introduction, _list_model_rows(scenario_class))
        )
    return sections


def _list_env_sections() -> Iterator[Section]:
    rows_by_title: dict[str, list[KeyRow]] = {}
    config_classes: dict[str, type] = {
        **_ENV_BASE_CLASSES,
        **ENV_CONFIGS,
        "Your own env": ExternalConfig,
    }
    for title, config_class in config_classes.items():
        rows = _list_model_rows(config_class)
        # A scenario has a section of its own, and `simulation_config_path` can replace it.
        rows = [
            row._replace(default="") if row.key == "scenario" else row
            for row in rows
            if not row.key.startswith("scenario.")
        ]
        links = []
        for base_title, base_class in _ENV_BASE_CLASSES.items():
            if base_title != title and issubclass(config_class, base_class):
                rows = _subtract_rows(rows, rows_by_title[base_title])
                links.append(f"[{base_title}](#{base_title.lower().replace(' ', '-')})")
        rows_by_title[title] = rows
        introduction = (
            f"These keys add to those under {', '.join(links)}."
            if links
            else "Every env takes these keys, in an env file or under an experiment's `env_config`."
        )
        yield Section(title, introduction, rows)


def _list_model_rows(model: type[Settings]) -> list[KeyRow]:
    return list(_list_rows(convert_model(model)))


def _subtract_rows(rows: Iterable[KeyRow], base_rows: Collection[KeyRow]) -> list[KeyRow]:
    return [row for row in rows if row not in base_rows]


def _describe_shared_keys(rows: Collection[KeyRow], base_rows: Collection[KeyRow]) -> str:
    keys = {row.key for row in rows}
    shared = [f"`{row.key}`" for row in base_rows if "." not in row.key and row in rows]
    missing = [f"`{row.key}`" for row in base_rows if "." not in row.key and row.key not in keys]
    if len(missing) < len(shared):
        return f"It also takes the other keys of {DEFAULT_ALGORITHM}, except {', '.join(missing)}."
    return f"It also takes these keys of {DEFAULT_ALGORITHM}: {', '.join(shared)}."


def _list_rows(schema: Schema, path: str = "") -> Iterator[KeyRow]:
    """Yield the keys of the `Settings` classes at and below `schema`, the schema of `path`."""
    alternatives = list_alternatives(schema)
    if model := next((item for item in alternatives if "required" in item), None):
        for name, value_schema in model["properties"].items():
            key = f"{path}.{name}".removeprefix(".")
            default = "required" if name in model["required"] else _format_default(value_schema)
            description = value_schema.get("description", "")
            yield KeyRow(key, _format_type(value_schema), default, description)
            yield from _list_rows(value_schema, key)
        return
    for item in alternatives:
        for keyword, suffix in (("additionalProperties", ".NAME"), ("items", "[]")):
            if isinstance(item.get(keyword), dict):
                yield from _list_rows(item[keyword], path + suffix)


def _format_default(schema: Schema) -> str:
    default = schema.get("default")
    if default in (None, "", [], {}):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def _format_type(schema: Schema) -> str:
    alternatives = [item for item in list_alternatives(schema) if item.get("type") != "null"]
    if any(item.get("type") == "string" for item in alternatives):
        alternatives = [item for item in alternatives if "enum" not in item]
    return " or ".join(dict.fromkeys(map(_format_alternative, alternatives)))


def _format_alternative(schema: Schema) -> str:
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"] if isinstance(choice, str))
    json_type = get_json_type(schema)
    bounds = []
    for operators in (_LOWER_BOUND_OPERATORS, _UPPER_BOUND_OPERATORS):
        bounds += [
            f"{operator} {schema[keyword]:,.10g}"
            for keyword, operator in operators.items()
            if schema.get(keyword, _MIN_OMITTED_BOUND) < _MIN_OMITTED_BOUND
        ][:1]
    name = _TYPE_NAMES.get(json_type, str(json_type))
    return f"{name} ({', '.join(bounds)})" if bounds else name
