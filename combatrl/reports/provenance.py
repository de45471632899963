"""Builds the section that tells how to reproduce a report."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from combatrl.reports.cells import EMPTY_CELL, create_integer_cell
from combatrl.reports.document import (
    Block,
    Cell,
    Code,
    Collapsible,
    NumericCell,
    Section,
    Table,
    Text,
)
from combatrl.reports.layout import SETTINGS_DIRECTORY
from combatrl.reports.writer import ReportWriter
from combatrl.storage.plugins import format_command
from combatrl.system.version import get_package_versions
from combatrl.validation.settings import flatten_settings, list_differing_keys
from combatrl.validation.yaml_files import format_yaml

Result = Mapping[str, Any]


def collect_provenance(command: str, **settings: Any) -> dict[str, Any]:
    """Return the keys that a report adds to its JSON result."""
    return {
        "command": command,
        "working_directory": str(Path.cwd()),
        "report_versions": get_package_versions(),
        **settings,
    }


def build_provenance_section(result: Result, *blocks: Block) -> Section:
    directory, command = result["working_directory"], result["command"]
    if command.startswith("combatrl."):
        code = Code(f"import os, combatrl\nos.chdir({directory!r})\n{command}", "python")
    else:
        code = build_commands(directory, command)
    versions = Text(f"Made with {_format_versions(result['report_versions'])}.")
    return Section("Reproduce", [code, versions, *blocks])


def build_commands(working_directory: str, *commands: str) -> Code:
    return Code("\n".join([shlex.join(["cd", working_directory]), *commands]), "sh")


def write_settings(writer: ReportWriter, name: str, settings: Result) -> Path:
    """Write a YAML file into the report, and return its path for a command."""
    relative_path = f"{SETTINGS_DIRECTORY}/{name}.yaml"
    writer.add_file(relative_path, format_yaml(settings))
    return writer.final_directory / relative_path


def build_settings_block(title: str, path: Path | str, settings: Result, command: Code) -> Block:
    """Show the `settings` that the file `path` holds, and a `command` that uses it."""
    code = Code(format_yaml(settings), "yaml")
    return Collapsible(title, [command, Text(f"{path} holds:"), code])


def build_env_block(result: Result, writer: ReportWriter) -> Block:
    path = write_settings(writer, "env", result["env_config"])
    command = format_command("evaluate", "random", "--env-config", path)
    commands = build_commands(result["working_directory"], command)
    return build_settings_block("The env", path, result["env_config"], commands)


def describe_seeds(first_seed: int, count: int) -> Text:
    return Text(f"The episodes are those of seeds {first_seed} to {first_seed + count - 1}.")


def build_policy_table(policies: Sequence[Result]) -> Table:
    """`policies` are results of `describe_policy`, with `env_steps` if it is known."""

    def build_row(policy: Result) -> list[Cell]:
        seed, versions = policy["training_seed"], _format_versions(policy["versions"])
        return [
            policy["name"],
            EMPTY_CELL if seed is None else NumericCell(str(seed), {"": seed}),
            create_integer_cell(policy.get("env_steps")),
            "a script" if policy["is_scripted"] else versions or "unknown",
        ]

    header = ["Policy", "Training seed", "Env steps", "Made with"]
    return Table("policies", "The policies.", header, list(map(build_row, policies)))


def build_differences_table(experiments: Mapping[str, Result]) -> Table:
    """Return a table of the settings in which `experiments` differ."""
    flat_configs = [flatten_settings(experiment, ".") for experiment in experiments.values()]
    rows = [
        [key, *(str(config.get(key, "-")) for config in flat_configs)]
        for key in list_differing_keys(flat_configs)
    ]
    caption = "The settings in which the experiments differ."
    return Table("experiment_differences", caption, ["Key", *experiments], rows)


def _format_versions(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())
