"""`evaluate_policies`, the function behind `combatrl evaluate`."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from combatrl.api import arguments
from combatrl.api.arguments import Overrides, check_optional_type
from combatrl.api.builtin_evaluation import (
    DEFAULT_STEPS,
    LoadOptions,
    evaluate_with_runner,
    restore_runner_if_needed,
)
from combatrl.api.console import StatusPrinter
from combatrl.api.episode_output import EpisodeOutput
from combatrl.api.evaluation_result import EvaluationResult
from combatrl.api.paths import PathLike, parse_optional_path
from combatrl.api.ray_options import isolate_ray
from combatrl.api.results import Content, save_content
from combatrl.evaluation.episodes import (
    find_seeds_for_steps,
    make_seed_range,
    run_episodes,
    use_device,
)
from combatrl.evaluation.policy_selection import trust_policies
from combatrl.evaluation.rollouts import record_rollouts
from combatrl.evaluation.runs import EvaluatedPolicy, find_evaluated_policies, group_methods
from combatrl.evaluation.setup import EvaluationSetup
from combatrl.evaluation.summary import summarize_episodes
from combatrl.jit.devices import CPU, validate_device
from combatrl.storage.live_runs import pin_runs
from combatrl.storage.run_layout import find_builtin_checkpoint
from combatrl.storage.trust import trust_runs
from combatrl.validation.errors import InputError

_DEFAULT_EPISODES = 1000
_MAX_STEPS = 1_000_000_000


@pin_runs()
def evaluate_policies(
    policies: PathLike | Iterable[PathLike] = "random",
    *,
    episodes: int | None = None,
    steps: float | None = None,
    seed: int = 1000,
    metric: str | None = None,
    sample: bool | None = None,
    env: str | None = None,
    env_config: PathLike | Overrides | None = None,
    config: Overrides | None = None,
    overrides: Overrides | None = None,
    output_directory: PathLike | None = None,
    report: PathLike | None = None,
    device: str = "cpu",
    trust: bool = False,
    algo: str | None = None,
    render: bool = False,
    rollout_file: PathLike | None = None,
    save_info: bool = False,
    use_shelve: bool = False,
    track_progress: bool = False,
    progress: bool = True,
    command: str | None = None,
) -> EvaluationResult:
    """Measure policies on the same seeds, with 95% intervals, as `combatrl evaluate` does.

    Several policies, `metric` or `report` make it a comparison, which adds the env's baselines.
    Runs that differ only in seed are one method.

    Args:
        policies: One policy or several: a `Run`, a directory, or a scripted policy's name.
        episodes: The number of episodes for each policy. Defaults to 1,000.
        steps: End with the episode that reaches this many steps in total. For one policy only.
        seed: The first episode's seed. The others count up from it.
        metric: What a comparison ranks by.
        sample: Whether trained policies sample their actions. Defaults to False in combat and
            in external envs, and to True elsewhere.
        env: An env id. Defaults to the env that the runs trained on.
        env_config: An env file, or a dict of its keys.
        config: Env keys that override `env_config`.
        overrides: Env keys that override `config`. Keys may be dotted paths.
        output_directory: Also write evaluation_result.json here.
        report: Also write a report here. This is faster than a later `write_report`.
        device: `cpu` or `cuda`. The figures are the same on both.
        trust: Import the plugins and unpickle the code that the runs hold.
        algo: The algorithm that the checkpoints must be of.
        render: Show a Gymnasium env's window.
        rollout_file: Pickle every step to this new file.
        save_info: Include each step's info in `rollout_file`.
        use_shelve: Write `rollout_file` with `shelve`.
        track_progress: Print each episode's return, unless `progress` is False.
        progress: Whether to print notes and progress on stderr.
        command: What a report shows under "Reproduce". Defaults to this call.

    Raises:
        InputError: An argument, a setting or a run is invalid.
    """
    status, names = StatusPrinter(progress), arguments.parse_policy_names("policies", policies)
    seed, device = arguments.parse_integer("seed", seed), validate_device(device)
    episodes, max_steps = _parse_limits(episodes, steps)
    seeds = make_seed_range(seed, _DEFAULT_EPISODES if episodes is None else episodes)
    rollout_path = parse_optional_path("rollout_file", rollout_file)
    output = EpisodeOutput(rollout_path, save_info, use_shelve, track_progress and progress)
    result_path, report = EvaluationResult.parse_outputs(output_directory, report)
    env_file, overrides = arguments.parse_env_arguments(env_config, config, overrides)
    check_optional_type("algo", algo, str)
    options = LoadOptions(algo, env, env_file, overrides, sample, render, trust, seeds[-1], status)
    call = partial(
        evaluate_policies,
        names,
        episodes=episodes,
        steps=max_steps,
        seed=seed,
        metric=metric,
        sample=sample,
        env=env,
        env_config=env_file,
        overrides=overrides,
    )
    command = command or arguments.format_call(call)

    with trust_policies(trust, names):  # A plugin may define some of the names.
        evaluated = find_evaluated_policies(names)
    first_name, is_comparison = evaluated[0].name, bool(report or metric or len(evaluated) > 1)
    if max_steps and len(evaluated) > 1:
        raise InputError("--steps is for one policy. Compare on the same seeds with --episodes.")
    if is_comparison and (render or rollout_path or track_progress):
        raise InputError(
            "--render, --track-progress and --out FILE.pkl are for one policy, with no --report "
            "or --metric."
        )
    methods = group_methods(evaluated) if is_comparison else {}
    is_builtin = any(
        policy.directory and find_builtin_checkpoint(policy.directory) for policy in evaluated
    )

    if is_builtin and device != CPU:
        raise InputError(f"device: checkpoints of RLlib's own algorithms cannot run on {device}.")
    ray_context = isolate_ray() if is_builtin else nullcontext()
    with status.report_compilation(), use_device(device), ray_context, trust_runs(trust):
        if runner := restore_runner_if_needed(evaluated, options, is_comparison):
            content = {"policy": first_name}
            content |= evaluate_with_runner(runner, seed, episodes, max_steps, output)
        else:
            setup = EvaluationSetup(evaluated, env, env_file, *options.split_overrides())
            if is_builtin and setup.config.is_external and len(evaluated) == 1:
                max_steps = max_steps or (None if episodes else DEFAULT_STEPS)
            if max_steps:
                assignment = setup.assign_policy(first_name)
                seeds = find_seeds_for_steps(setup.config, assignment, seed, max_steps, episodes)
            if is_comparison:
                content = _compare_methods(methods, setup, seeds, metric, report, command, status)
            else:
                content = _evaluate_policy(first_name, setup, seeds, output)
    save_content(result_path, content)
    output.save_rollouts()
    return EvaluationResult(
        content, partial(call, device=device, trust=trust, progress=progress, command=command)
    )


def _parse_limits(episodes: int | None, steps: float | None) -> tuple[int | None, int | None]:
    """Return the limits on episodes and on steps. None is no limit."""
    max_steps = 0 if steps is None else arguments.parse_integer("--steps", steps)
    if not 0 <= max_steps <= _MAX_STEPS:
        raise InputError(f"--steps must be an integer from 0 to {_MAX_STEPS:,}; got {steps:g}.")
    # In `rllib evaluate`, 0 episodes meant that only --steps applies.
    if episodes is None or (max_steps and not episodes):
        return None, max_steps or None
    return arguments.parse_integer("episodes", episodes), max_steps or None


def _evaluate_policy(
    name: str, setup: EvaluationSetup, seeds: np.ndarray, output: EpisodeOutput
) -> Content:
    """Run the episodes of a comparison, without its baselines and behaviour metrics."""
    config, assignment = setup.get_config(name), setup.assign_policy(name)
    if output.rollout_path:
        batches = record_rollouts(config, assignment, seeds, output.rollouts, output.save_info)
    else:
        batches = run_episodes(config, assignment, seeds)
    summary = summarize_episodes(config, assignment, seeds, map(output.report_batch, batches))
    header = {"policy": name, "env_id": config.env_id, "agents": setup.agents}
    return header | summary | {"notes": setup.notes}


def _compare_methods(
    methods: Mapping[str, Sequence[EvaluatedPolicy]],
    setup: EvaluationSetup,
    seeds: np.ndarray,
    metric: str | None,
    report_directory: Path | None,
    command: str,
    status: StatusPrinter,
) -> Content:
    # These import pandas, which the evaluation of one policy does not need.
    from combatrl.evaluation.comparison import compare_methods
    from combatrl.evaluation.method_evaluator import MethodEvaluator
    from combatrl.reports.provenance import collect_provenance
    from combatrl.reports.writer import create_report

    def on_method(name: str) -> None:
        if sys.stderr.isatty():
            status.print_line(f"Playing {name}")

    with create_report(report_directory) if report_directory else nullcontext() as writer:
        add_rows = writer.write_rows if writer else lambda *_: None
        evaluator = MethodEvaluator(setup.config, seeds, add_rows, metric)
        content = compare_methods(evaluator, setup, methods, bool(writer), on_method)
        if writer:
            from combatrl.reports.evaluation import build_evaluation_report

            content |= collect_provenance(command, env_config=setup.config.to_dict())
            document = build_evaluation_report(content, evaluator, writer)
            writer.write_documents(document, EvaluationResult.FILE_NAME, content)
    return content
