"""The flags that several commands share, and their parsing."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from combatrl.validation.errors import InputError, prefix_errors

if TYPE_CHECKING:
    from combatrl.api.ray_options import RayOptions

Device = Annotated[
    str, Option(metavar="cpu|cuda", help="Where the episodes run. The results are the same.")
]
TrainingDevice = Annotated[
    str | None, Option(metavar="cpu|cuda", help="Where to train. [default: the file's, or cpu]")
]
Json = Annotated[
    bool, Option("--json", help="Print the result as JSON, and everything else to stderr.")
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY.PATH=VALUE", help="Override one setting. May be repeated."),
]
EnvJson = Annotated[
    str | None, Option("--config", metavar="JSON", help="Keys of an env file, as JSON.")
]
Sample = Annotated[
    bool | None,
    Option(
        "--sample/--greedy",
        help="Sample a trained policy's actions, or take the most likely. "
        "[default: sampled in temporal games and for mixed strategies, else greedy]",
        show_default=False,
    ),
]
RunDirectory = Annotated[
    Path | None,
    Option("--out", metavar="DIR", help="A new run directory. [default: runs/NAME-TIME]"),
]
Report = Annotated[
    Path | None,
    Option(metavar="DIR", help="Write report.html here, with its figures and data."),
]
Resume = Annotated[
    bool, Option("--resume", help="Continue the run in --out, or the latest of its name.")
]
Trust = Annotated[
    bool, Option("--trust", help="Import the modules and run the pickled code that a run holds.")
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Check the settings and print them, without training.")
]
#: The exit status for a formula or a threshold that does not hold.
NOT_MET = 3
LOCAL_MODE_NOTE = "--local-mode is dropped: Ray no longer has it."
#: YAML would parse a value that starts this way as a tag, a map or a list.
_FORMULA_START = re.compile(r"\s*(!|\{[po]\}|\[\]\s*\S)")


@dataclass
class EnvFlags:
    env_id: Annotated[
        str | None,
        Option("--env", metavar="ID", help="One of `combatrl list envs`, or an external env."),
    ] = None
    env_file: Annotated[
        str | None,
        Option(
            "--env-config",
            metavar="FILE",
            help="An env file. [default: a run's own, or the 2v2 one]",
        ),
    ] = None
    env_json: EnvJson = None
    assignments: Overrides = None

    def to_keywords(self) -> dict[str, Any]:
        """Return the matching arguments of the Python functions."""
        return {
            "env": self.env_id,
            "env_config": self.env_file,
            "config": parse_json_object("--config", self.env_json),
            "overrides": parse_assignments(self.assignments),
        }


@dataclass
class RayFlags:
    ray_address: Annotated[str | None, Option(help="Join this Ray cluster.")] = None
    ray_num_cpus: Annotated[
        int | None, Option(min=1, help="The CPUs that Ray may use. [default: all]")
    ] = None
    ray_num_gpus: Annotated[
        int | None, Option(min=0, help="The GPUs that Ray may use. [default: all]")
    ] = None
    ray_num_nodes: Annotated[
        int, Option(min=1, max=16, help="Simulate a cluster of this many nodes.")
    ] = 1
    ray_object_store_memory: Annotated[
        int | None, Option(min=80 << 20, help="The size of Ray's object store, in bytes.")
    ] = None

    def to_options(self, verbose: bool = False) -> RayOptions:
        from combatrl.api.ray_options import RayOptions

        values = {name.removeprefix("ray_"): value for name, value in vars(self).items()}
        return RayOptions(**values, verbose=verbose)


@dataclass
class TrackerFlags:
    wandb_project: Annotated[
        str | None, Option(help="Also log to this Weights & Biases project.")
    ] = None
    wandb_key: Annotated[
        str | None, Option(help="The Weights & Biases API key. [default: wandb's own login]")
    ] = None
    mlflow_uri: Annotated[str | None, Option(help="Also log to this MLflow store.")] = None


def expand_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Present each dataclass parameter of `command` to Typer as one parameter for each field."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    def call_command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        command(**values)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    call_command.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    call_command.__annotations__ = {keyword.name: keyword.annotation for keyword in keywords}
    call_command.__doc__ = command.__doc__
    return call_command


def parse_assignments(assignments: Sequence[str] | None) -> dict[str, Any]:
    """Return the nested overrides that the `--set` flags specify."""
    from combatrl.validation.settings import merge_settings, nest_value
    from combatrl.validation.yaml_files import parse_yaml

    overrides: dict[str, Any] = {}
    for assignment in assignments or ():
        path, separator, text = assignment.partition("=")
        with prefix_errors(f"--set {assignment}"):
            if not separator:
                raise InputError("should be KEY.PATH=VALUE.")
            value = text if _FORMULA_START.match(text) else parse_yaml(text)
        keys = [key.strip() for key in path.split(".")]
        overrides = merge_settings(overrides, nest_value(keys, value))
    return overrides


def parse_json_object(flag: str, text: str | None) -> dict[str, Any]:
    from combatrl.validation.yaml_files import parse_yaml

    with prefix_errors(flag):
        # The YAML parser reads JSON too, and rejects duplicate keys.
        if not isinstance(content := parse_yaml((text or "{}").replace("\t", " ")), dict):
            raise InputError("""should be a JSON object, such as '{"key": 2}'.""")
    return content


def merge_policy_flags(arguments: Sequence[str], option: str | None) -> list[str]:
    if arguments and option:
        raise InputError("name the policy once: as the argument or with --policy.")
    return list(filter(None, [*arguments, option]))


def format_repeat_command(context: typer.Context, report: Path | None) -> str:
    """Return the current command line, with a new --report directory and no --out."""
    from combatrl.storage.plugins import format_command

    arguments, retained = iter(context.obj), []
    for argument in arguments:
        if argument in ("--out", "--report", "--plugin"):
            next(arguments)
        elif not argument.startswith(("--out=", "--report=", "--plugin=")):
            retained.append(argument)
    new_report = f"{report.expanduser()}-again" if report and report.name else "again"
    return format_command(*retained, "--report", new_report)
