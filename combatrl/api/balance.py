"""`run_balance_study`, the function behind `combatrl balance`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from combatrl.api import arguments
from combatrl.api.arguments import Overrides
from combatrl.api.balance_text import format_study
from combatrl.api.console import StatusPrinter
from combatrl.api.paths import PathLike, parse_path_string
from combatrl.api.results import Content, EpisodeResult, save_content, split_interval
from combatrl.evaluation.balance.matchups import SCORE, MatchupRunner
from combatrl.evaluation.balance.results import play_study
from combatrl.evaluation.balance.settings import BalanceSettings
from combatrl.evaluation.balance.study import BalanceStudy, locate_policy
from combatrl.evaluation.balance.team_analysis import EQUILIBRIUM_SCORE, PICK_RATE
from combatrl.evaluation.metrics import LENGTH, NO_WINNER
from combatrl.evaluation.policy_selection import trust_policies
from combatrl.evaluation.runs import describe_policies
from combatrl.storage.live_runs import pin_runs
from combatrl.validation.errors import prefix_errors
from combatrl.validation.paths import find_file, resolve_overrides_in
from combatrl.validation.settings import merge_settings
from combatrl.validation.yaml_files import read_yaml


class BalanceResult(EpisodeResult):
    """Its table has a row for each policy and team, or for each point of a sweep."""

    FILE_NAME = "balance_result.json"

    def _build_rows(self) -> list[dict[str, Any]]:
        return [
            {"policy": result["policy"], **keys, SCORE: record[SCORE]["value"]}
            | split_interval(record[SCORE]["interval"])
            | {key: record[key] for key in (NO_WINNER, LENGTH)}
            for result in self._content["results"]
            for keys, record in _list_records(result)
        ]

    def _format_lines(self) -> Iterator[str]:
        return format_study(self._content)


@pin_runs()
def run_balance_study(
    study: PathLike | Overrides,
    *,
    policies: PathLike | Iterable[PathLike] | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    overrides: Overrides | None = None,
    output_directory: PathLike | None = None,
    report: PathLike | None = None,
    trust: bool = False,
    progress: bool = True,
    command: str | None = None,
) -> BalanceResult:
    """Compare Battle teams, or sweep a scenario key, as `combatrl balance` does.

    Args:
        study: A balance file, or a dict of its keys.
        policies: `Run`s, directories and scripted policies, instead of the file's.
        episodes: The number of seeds for each pair of teams, instead of the file's.
        seed: The first seed, instead of the file's.
        overrides: Keys that override the file's. Keys may be dotted paths.
        output_directory: Also write balance_result.json here.

    The other arguments, and the exceptions, are those of `evaluate_policies`.
    """
    result_path, report = BalanceResult.parse_outputs(output_directory, report)
    overrides = arguments.parse_overrides("overrides", overrides)
    if policies is not None:
        overrides["policies"] = arguments.parse_policy_names("policies", policies)
    for key, value in (("episodes", episodes), ("seed", seed)):
        if value is not None:
            overrides[key] = arguments.parse_integer(key, value)
    is_mapping = isinstance(study, Mapping)
    source = arguments.copy_settings(study) if is_mapping else parse_path_string("study", study)
    call = partial(run_balance_study, source, overrides=overrides)
    command = command or arguments.format_call(call)
    loaded, printer = _load_study(source, overrides), StatusPrinter(progress)
    with printer.report_compilation(), trust_policies(trust, loaded.settings.policies):
        entries = loaded.resolve_policies(loaded.settings.policies)
        runner = MatchupRunner(loaded, entries)
        printer.print_line(f"Playing {len(entries) * loaded.episodes_per_policy:,} episodes.")
        if report:
            content = _play_with_report(loaded, runner, list(entries), report, command)
        else:
            content = play_study(loaded, runner, list(entries))
    save_content(result_path, content)
    return BalanceResult(content, partial(call, trust=trust, progress=progress, command=command))


def _load_study(source: str | dict[str, Any], overrides: dict[str, Any]) -> BalanceStudy:
    path = find_file(source, (), "configs/balance") if isinstance(source, str) else None
    content = read_yaml(path) if path else arguments.parse_overrides("study", source)
    if isinstance(env_file := content.get("env_config"), str):
        content["env_config"] = {"env_file": env_file}
    with prefix_errors(path) if path else nullcontext(), resolve_overrides_in(Path(), overrides):
        settings = BalanceSettings.parse(merge_settings(content, overrides))
        if path and "policies" not in overrides:
            settings.policies = [locate_policy(name, path.parent) for name in settings.policies]
        return BalanceStudy(settings, [path.parent] if path else [])


def _play_with_report(
    study: BalanceStudy, runner: MatchupRunner, policies: list[str], directory: Path, command: str
) -> Content:
    from combatrl.reports.balance import build_balance_report
    from combatrl.reports.provenance import collect_provenance
    from combatrl.reports.writer import create_report

    with create_report(directory) as writer:
        content = play_study(study, runner, policies, writer.write_rows)
        settings = study.settings.model_dump(mode="json", exclude={"scenario"}, exclude_none=True)
        settings = {key: value for key, value in settings.items() if value != {}}
        settings |= {"policies": policies, "env_config": study.config.to_dict()}
        content |= collect_provenance(command, study=settings, policies=describe_policies(policies))
        document = build_balance_report(content, study, runner, writer)
        writer.write_documents(document, BalanceResult.FILE_NAME, content)
    return content


def _list_records(result: Content) -> Iterator[tuple[dict[str, Any], Content]]:
    """Yield the leading columns of each row of the table, and the record with its scores."""
    for team in result.get("teams", ()):
        rates = {key: team[key]["value"] for key in (PICK_RATE, EQUILIBRIUM_SCORE)}
        yield {"team": team["name"]} | rates, team
    for curve in result.get("curves", ()):
        for point in curve["points"]:
            yield {"opponent": curve["opponent"], "value": point["value"]}, point
