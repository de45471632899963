"""`verify_policy`, the function behind `combatrl verify`."""

import numbers
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from combatrl.api import arguments
from combatrl.api.arguments import Overrides
from combatrl.api.console import StatusPrinter
from combatrl.api.paths import PathLike
from combatrl.api.ray_options import hide_library_messages, isolate_ray
from combatrl.api.results import Content, EpisodeResult, save_content, split_interval
from combatrl.arena.assignment import Player, PolicyAssignment
from combatrl.evaluation import verification
from combatrl.evaluation.episodes import make_seed_range
from combatrl.evaluation.opponents import OpponentAssigner
from combatrl.evaluation.policy_selection import (
    AssignedEnv,
    assign_evaluated_policy,
    trust_policies,
)
from combatrl.evaluation.runs import describe_policies
from combatrl.evaluation.thresholds import parse_thresholds
from combatrl.storage.live_runs import pin_runs
from combatrl.system.formatting import format_probability
from combatrl.validation.errors import InputError


class VerificationResult(EpisodeResult):
    """Its table has a row for each agent. `result["met"]` says if every threshold is met."""

    FILE_NAME = "verification_result.json"

    def _build_rows(self) -> list[dict[str, Any]]:
        content = self._content
        keys = ("satisfaction", "best_response", "deviation", "gains", "gain_lower_bounds")
        return [
            {"agent": agent_id, "formula": formula, "sampled": content["sampled"][agent_id]}
            | split_interval(content["intervals"][agent_id])
            | {key: content[key][agent_id] for key in keys if key in content}
            for agent_id, formula in content["formulas"].items()
        ]

    def _format_caption(self) -> list[str]:
        return [*super()._format_caption(), *self._format_thresholds()]

    def _format_lines(self) -> list[str]:
        content = self._content
        lines = [
            content["verdict"],
            "",
            f"{content['policy']} on {content['env_id']}",
            *content["notes"],
        ]
        for agent_id, formula in content["formulas"].items():
            lines.append(f"{agent_id}: {formula}")
            lines += [f"  {label:15}{text}" for label, text in self._format_agent(agent_id)]
        lines.append(
            f"Intervals are from {content['episodes']:,} episodes, and hold jointly at 95%."
        )
        if not content["exact"]:
            lines.append(f"Not solved exactly: {content['why_not_exact']}.")
        if content["nash_conv"] is not None:
            lines.append("NashConv is the sum of what the agents gain by deviating alone.")
            if not content["exact"]:
                lines.append("This is a lower bound: a better deviation may exist.")
        return [*lines, *self._format_thresholds()]

    def _format_agent(self, agent_id: str) -> Iterator[tuple[str, str]]:
        def format_value(key: str) -> str:
            return format_probability(self._content[key][agent_id])

        low, high = map(format_probability, self._content["intervals"][agent_id])
        sampled = f"{format_value('sampled')} ({low} to {high})"
        if self._content["exact"]:
            yield "holds", f"{format_value('satisfaction')} exactly"
            yield "sampled", sampled
            gain = format_value("gains")
            yield "best response", f"{format_value('best_response')}, a gain of {gain}"
            return
        yield "holds", sampled
        if "deviation" in self:
            gain = format_value("gain_lower_bounds")
            yield "a deviation", f"{format_value('deviation')}, a gain of at least {gain}"

    def _format_thresholds(self) -> Iterator[str]:
        for threshold in self._content["thresholds"]:
            verdict = "met" if threshold["met"] else "NOT MET"
            yield f"{threshold['agent']} {threshold['requires']}: {verdict}"


def verify_policy(
    policy: PathLike,
    *,
    thresholds: str | float | Iterable[str | float] = (),
    episodes: int = 10_000,
    seed: int = 1000,
    sample: bool | None = None,
    estimate: bool = False,
    deviation_steps: float = 1_000_000,
    env: str | None = None,
    env_config: PathLike | Overrides | None = None,
    config: Overrides | None = None,
    overrides: Overrides | None = None,
    output_directory: PathLike | None = None,
    report: PathLike | None = None,
    trust: bool = False,
    progress: bool = True,
    command: str | None = None,
) -> VerificationResult:
    """Compute each formula's probability and each agent's best response, as `combatrl verify` does.

    A threshold that is not met raises nothing: check `result["met"]`.

    Args:
        policy: A `Run`, a directory, or a scripted policy's name.
        thresholds: Required probabilities, such as `0.9` or `"player_1<=0.2"`.
        episodes: The number of episodes to sample.
        estimate: Train best responses even if the game can be solved exactly.
        deviation_steps: The training steps for each best response. 0 skips them.
        output_directory: Also write verification_result.json here.

    The other arguments, and the exceptions, are those of `evaluate_policies`.
    """
    name = arguments.parse_policy_name("policy", policy)
    if not (isinstance(deviation_steps, numbers.Real) and 0 <= float(deviation_steps) <= 1e12):
        raise InputError(f"--deviation-steps must be from 0 to 1e12; got {deviation_steps!r}.")
    result_path, report = VerificationResult.parse_outputs(output_directory, report)
    env_file, overrides = arguments.parse_env_arguments(env_config, config, overrides)
    call = partial(
        verify_policy,
        name,
        thresholds=list(map(str, arguments.to_list(thresholds))),
        episodes=arguments.parse_integer("episodes", episodes),
        seed=arguments.parse_integer("seed", seed),
        sample=sample,
        estimate=estimate,
        deviation_steps=deviation_steps,
        env=env,
        env_config=env_file,
        overrides=overrides,
    )
    verifier = _Verifier(
        name, command or arguments.format_call(call), progress, trust, **call.keywords
    )
    content = verifier.verify(report)
    save_content(result_path, content)
    return VerificationResult(content, verifier.verify)


@dataclass
class _Verifier:
    """The parsed arguments of `verify_policy`, and the best responses that it has trained."""

    policy: str
    command: str
    progress: bool
    trust: bool
    thresholds: list[str]
    episodes: int
    seed: int
    sample: bool | None
    estimate: bool
    deviation_steps: float
    env: str | None
    env_config: str | None
    overrides: Overrides
    #: By agent id. They are kept so that `write_report` does not train again.
    best_responses: dict[str, Player] = field(default_factory=dict)

    @pin_runs()
    def verify(self, report: Path | None) -> Content:
        VerificationResult.parse_outputs(None, report)
        seeds = make_seed_range(self.seed, self.episodes)
        with StatusPrinter(self.progress).report_compilation(), ExitStack() as stack:
            stack.enter_context(trust_policies(self.trust, [self.policy]))
            assigned = assign_evaluated_policy(
                self.policy, self.env, self.env_config, self.overrides, self.sample
            )
            # An unknown policy, such as a missing run, is reported before its default env is.
            config, assignment = assigned.config, assigned.assign_all_learners()
            if not config.goals:
                raise InputError(
                    f"{config.env_id} has no objective to verify. Add one, as in --set "
                    "objective=NAME. `combatrl list objectives` names those that are shipped."
                )
            # `evaluate` assigns a baseline to opposing learners, so it runs different episodes.
            has_opposing_learners = bool(OpponentAssigner(config).baseline_agent_ids)
            note = f"{self.policy} plays the learners of both teams."
            header = {"policy": self.policy, "env_id": config.env_id, "samples": assigned.samples}
            header["notes"] = [note] * has_opposing_learners
            trainer = partial(self._get_best_response, assigned, assignment, stack)
            verify = partial(
                verification.verify_assignment,
                config,
                assignment,
                seeds,
                parse_thresholds(self.thresholds, assignment.agent_ids),
                trainer if self.deviation_steps else None,
                not self.estimate,
            )
            if not report:
                return header | verify()

            from combatrl.evaluation.method_evaluator import MethodEvaluator
            from combatrl.reports.provenance import collect_provenance
            from combatrl.reports.verification import build_verification_report
            from combatrl.reports.writer import create_report

            with create_report(report) as writer:
                evaluator = MethodEvaluator(config, seeds, writer.write_rows)
                evaluator.check_episode_count(1)
                assignments = {self.policy: assignment}
                (rows,) = evaluator.evaluate_method(self.policy, "verified", assignments)
                satisfied = rows[[f"satisfied/{agent_id}" for agent_id in assignment.agent_ids]]
                content = header | verify(satisfied.to_numpy(), writer.write_rows)
                content |= collect_provenance(self.command, env_config=config.to_dict())
                content["entrants"] = describe_policies([self.policy])
                content["methods"] = list(evaluator.methods.values())
                document = build_verification_report(content, evaluator, writer)
                writer.write_documents(document, VerificationResult.FILE_NAME, content)
            return content

    def _get_best_response(
        self,
        assigned: AssignedEnv,
        assignment: PolicyAssignment,
        stack: ExitStack,
        agent_id: str,
    ) -> Player:
        if agent_id not in self.best_responses:
            StatusPrinter(self.progress).print_line(f"Training a deviation for {agent_id}")
            stack.enter_context(isolate_ray())
            from combatrl.api.best_response import train_best_response

            stack.enter_context(hide_library_messages())
            steps = max(1, round(self.deviation_steps))
            self.best_responses[agent_id] = train_best_response(
                assigned, assignment, steps, self.seed, agent_id
            )
        return self.best_responses[agent_id]
