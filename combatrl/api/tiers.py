"""`create_tiers`, the function behind `combatrl tiers`."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from combatrl.api import arguments
from combatrl.api.arguments import Overrides
from combatrl.api.console import StatusPrinter
from combatrl.api.paths import (
    PathLike,
    check_output_directories,
    check_report_directory,
    parse_optional_path,
    parse_path,
)
from combatrl.api.results import Content, ReportResult, save_content, split_interval
from combatrl.evaluation import metrics
from combatrl.evaluation.episodes import make_seed_range
from combatrl.evaluation.policy_selection import assign_evaluated_policy
from combatrl.storage.live_runs import pin_runs
from combatrl.storage.run_layout import (
    HANDICAP_FILE,
    POLICIES,
    RESULT_FORMAT,
    TIERS_FILE,
    find_builtin_checkpoint,
)
from combatrl.storage.trust import trust_runs
from combatrl.system.atomic_writes import extend_directory
from combatrl.system.cluster_files import write_files
from combatrl.system.formatting import format_percent
from combatrl.validation.errors import InputError, match_choice, prefix_errors
from combatrl.validation.paths import sanitize_file_name

if TYPE_CHECKING:
    from combatrl.policies.handicap import Handicap
    from combatrl.policies.policy import Policy

MAX_TIERS = 20
_MAX_EPISODES = 1_000_000


class TiersResult(ReportResult):
    """Its table has a row for each tier, weakest first."""

    def _build_rows(self) -> list[dict[str, Any]]:
        return [
            {key: tier[key] for key in ("name", "random_action_rate", "target")}
            | {self._content["metric"]: tier["score"]["value"]}
            | split_interval(tier["score"]["interval"])
            | {"path": tier["path"]}
            for tier in self._content["tiers"]
        ]

    def _format_caption(self) -> list[str]:
        return [self._content["verdict"], *self._content["flags"], *self._content["notes"]]

    def _format_lines(self) -> Iterator[str]:
        yield from (*self._format_caption(), "")
        width = max(len(tier["path"]) for tier in self._content["tiers"])
        for tier in self._content["tiers"]:
            rate = format_percent(tier["random_action_rate"])
            score = metrics.format_estimate(self._content["metric"], tier["score"])
            yield f"{tier['path']:{width}}  {rate:>6} random actions  {score}"


@pin_runs()
def create_tiers(
    run: PathLike,
    *,
    count: int = 3,
    episodes: int = 1000,
    seed: int = 1000,
    metric: str | None = None,
    sample: bool | None = None,
    env: str | None = None,
    env_config: PathLike | Overrides | None = None,
    overrides: Overrides | None = None,
    output_directory: PathLike | None = None,
    report: PathLike | None = None,
    trust: bool = False,
    progress: bool = True,
    command: str | None = None,
) -> TiersResult:
    """Save policies of evenly spaced strength and measure their order, as `combatrl tiers` does.

    Args:
        run: A `Run`, or the directory of a run, a checkpoint or a policy.
        count: The number of tiers. `tier_1` is the weakest, and the last has full strength.
        episodes: The number of episodes for each measurement.
        seed: The first seed of the final measurement. Calibration uses the seeds after its last.
        metric: The measure of strength. Defaults to what `evaluate_policies` ranks by.
        sample: Whether the decisions that are not random are sampled. The tiers store this.
        output_directory: A new directory for the tiers. Defaults to `run/tiers`.

    The other arguments, and the exceptions, are those of `evaluate_policies`.
    """
    source, status = parse_path("run", run), StatusPrinter(progress)
    count = _parse_count("count", count, MAX_TIERS)
    episodes = _parse_count("episodes", episodes, _MAX_EPISODES)
    seeds = make_seed_range(arguments.parse_integer("seed", seed), 2 * episodes)
    directory = parse_optional_path("output_directory", output_directory) or source / "tiers"
    report_directory = parse_optional_path("report", report)
    check_output_directories(directory, report_directory, TIERS_FILE)
    env_file, overrides = arguments.parse_env_arguments(env_config, None, overrides)
    name = arguments.parse_policy_name("run", source)
    call = partial(
        create_tiers,
        name,
        count=count,
        episodes=episodes,
        seed=seed,
        metric=metric,
        sample=sample,
        env=env,
        env_config=env_file,
        overrides=overrides,
        output_directory=f"{directory}-again",
    )
    command = command or arguments.format_call(call)
    # These import torch, which takes a second, so the checks that do not need it come first.
    from combatrl.evaluation.tiers import TierEvaluator, calibrate_tiers, summarize_order
    from combatrl.policies.handicap import Handicap

    with status.report_compilation(), trust_runs(trust, [source]):
        policies = _load_source(source)
        save_tier = _create_tier_writer(source, policies, directory)
        assigned = assign_evaluated_policy(name, env, env_file, overrides, sample)
        # The random actions replace the exploration of RLlib's DQN, which no export contains.
        if any(getattr(policy.network, "epsilon", 0) for policy in policies.values()):
            assigned = assigned._replace(samples=False)
        metric_names = metrics.list_metric_names(assigned.config.outcome_names)
        with prefix_errors("--metric"):
            default_metric = metrics.choose_default_metric(metric_names)
            metric = match_choice("metric", metric or default_metric, metric_names)
        evaluator = TierEvaluator(assigned, metric)
        status.print_line(
            f"Calibrating {count} tiers by {metric}, on {episodes:,} episodes a rate."
        )
        measure_score = partial(evaluator.measure_score, seeds=seeds[episodes:])
        rates_and_targets, scores = calibrate_tiers(measure_score, metric, count)
        tiers: list[Content] = [
            {
                "name": (tier_name := f"tier_{index:0{len(str(count))}}"),
                "path": str(directory / tier_name),
                "random_action_rate": rate,
                "target": target,
                "score": evaluator.measure_score(rate, seeds[:episodes]),
            }
            for index, (rate, target) in enumerate(rates_and_targets, 1)
        ]
        content = summarize_order(metric, tiers) | {
            "format_version": RESULT_FORMAT,
            "run": name,
            "env_id": assigned.env_id,
            "metric": metric,
            "samples": assigned.samples,
            "episodes": episodes,
            "first_seed": int(seeds[0]),
            "first_calibration_seed": int(seeds[episodes]),
            "opponents": evaluator.list_opponents(),
            "notes": evaluator.notes,
            "tiers": tiers,
            "calibration": [
                {"random_action_rate": rate, "score": scores[rate]} for rate in sorted(scores)
            ],
        }
        with extend_directory(directory) as temporary_path:
            for tier in tiers:
                rate = tier["random_action_rate"]
                handicap = Handicap(random_action_rate=rate, samples=assigned.samples)
                save_tier(handicap, temporary_path / tier["name"])
            save_content(temporary_path / TIERS_FILE, content)
    report_writer = partial(_write_report, content, command, assigned.config.to_dict())
    if report_directory:
        report_writer(report_directory)
    return TiersResult(content, report_writer)


def _parse_count(name: str, value: Any, max_count: int) -> int:
    if not 2 <= (count := arguments.parse_integer(name, value)) <= max_count:
        raise InputError(f"--{name} must be from 2 to {max_count:,}; got {count}.")
    return count


def _load_source(source: Path) -> "dict[str, Policy]":
    from combatrl.policies.files import load_policies

    policies = load_policies(source)
    if any(policy.metadata.handicap for policy in policies.values()):
        raise InputError(f"{source}: is already a tier. Name the run that it was created from.")
    return policies


def _create_tier_writer(
    source: Path, policies: "Mapping[str, Policy]", output_directory: Path
) -> "Callable[[Handicap, Path], None]":
    """A policy file cannot hold a builtin algorithm's module, so its tier is a copy of the run."""
    if not (checkpoint := find_builtin_checkpoint(source)):
        return partial(_save_policies, policies, output_directory)
    from combatrl.experiments.dependencies import read_builtin_run

    files = read_builtin_run(checkpoint.resolve())
    handicap_path = str(Path("trial_0", checkpoint.resolve().name, HANDICAP_FILE))
    return lambda handicap, directory: write_files(
        directory, {**files, handicap_path: handicap.model_dump_json().encode()}
    )


def _save_policies(
    policies: "Mapping[str, Policy]", output_directory: Path, handicap: "Handicap", directory: Path
) -> None:
    """Write a tier to `directory`, which the caller then moves into `output_directory`.

    A tier of one policy is that policy's directory. Several have the layout of a run. Each tier has
    its own copies of the saved policies in its env, so it does not depend on the source run.
    """
    from combatrl.experiments.dependencies import Dependencies
    from combatrl.policies.files import save_policy
    from combatrl.policies.policy import Policy

    dependencies = Dependencies(output_directory / directory.name, [])
    for name, policy in policies.items():
        env_config = dependencies.pin(policy.metadata.env_config, skip_uncopyable=True)
        update = {"handicap": handicap, "env_config": env_config}
        tier = Policy(policy.network, policy.metadata.model_copy(update=update))
        subpath = Path(POLICIES, sanitize_file_name(name)) if len(policies) > 1 else ""
        save_policy(tier, directory / subpath)
    dependencies.write_copies(directory)


def _write_report(content: Content, command: str, env_config: Content, report: Path) -> None:
    from combatrl.reports.provenance import collect_provenance
    from combatrl.reports.tiers import build_tiers_report
    from combatrl.reports.writer import create_report

    check_report_directory(report, TIERS_FILE)
    content = content | collect_provenance(command, env_config=env_config)
    with create_report(report) as writer:
        writer.write_documents(build_tiers_report(content, writer), TIERS_FILE, content)
