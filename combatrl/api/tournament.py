"""`run_tournament`, the function behind `combatrl tournament`."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from combatrl.api import arguments
from combatrl.api.arguments import Overrides
from combatrl.api.console import StatusPrinter
from combatrl.api.paths import PathLike
from combatrl.api.results import Content, EpisodeResult, save_content, split_interval
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.seat_map import PlayerLoader
from combatrl.evaluation.episodes import make_seed_range, use_device
from combatrl.evaluation.metrics import widen_to_extremes
from combatrl.evaluation.policy_selection import resolve_seat_entry, to_seat_entry, trust_policies
from combatrl.evaluation.runs import describe_policies, find_evaluated_policies
from combatrl.evaluation.tournament import (
    RATE_KEYS,
    assign_teams,
    choose_tournament_env,
    play_tournament,
)
from combatrl.jit.devices import validate_device
from combatrl.storage.live_runs import pin_runs
from combatrl.system.formatting import format_percent
from combatrl.validation.errors import InputError

_MAX_CROSS_TABLE_SIZE = 24


class TournamentResult(EpisodeResult):
    """Its table has a row for each entrant, best first."""

    FILE_NAME = "tournament_result.json"

    def _build_rows(self) -> list[dict[str, Any]]:
        return [
            {"name": row["name"], "rating": row["rating"]}
            | split_interval(row["intervals"]["rating"])
            | {key: row[key] for key in (*RATE_KEYS, "sides_differ")}
            for row in self._content["standings"]
        ]

    def _format_lines(self) -> list[str]:
        content, standings = self._content, self._content["standings"]
        width = max(len(row["name"]) for row in standings)
        labels = [f"{rank:2}  {row['name']:{width}}" for rank, row in enumerate(standings, 1)]
        return [
            content["verdict"],
            "",
            f"{content['env_id']}: {content['matches']:,} episodes, "
            f"on {content['seeds']:,} seeds from both sides. 95% intervals in brackets.",
            "An episode with no winner was drawn or timed out.",
            *_format_ratings(standings, labels),
            *content["notes"],
            *_format_sides(standings, labels),
            *(
                _format_cross_table(standings, labels)
                if len(labels) <= _MAX_CROSS_TABLE_SIZE
                else ()
            ),
        ]


@pin_runs()
def run_tournament(
    entrants: PathLike | Iterable[PathLike] = ("bots", "profiles"),
    *,
    episodes: int = 200,
    seed: int = 1000,
    sample: bool | None = None,
    env: str | None = None,
    env_config: PathLike | Overrides | None = None,
    overrides: Overrides | None = None,
    output_directory: PathLike | None = None,
    report: PathLike | None = None,
    device: str = "cpu",
    trust: bool = False,
    progress: bool = True,
    command: str | None = None,
) -> TournamentResult:
    """Play a round robin of whole teams and rate them, as `combatrl tournament` does.

    Args:
        entrants: `Run`s, directories and scripted policies. `bots` and `profiles` stand for all
            of those, and `run.path / "snapshots"` for a self-play run's snapshots.
        episodes: The number of seeds for each pair. Each seed is played from both sides.
        env_config: A teams env file, or a dict of its keys. Defaults to the runs' env, or to 2v2.
        output_directory: Also write tournament_result.json here.

    The other arguments, and the exceptions, are those of `evaluate_policies`.
    """
    device = validate_device(device)
    result_path, report = TournamentResult.parse_outputs(output_directory, report)
    seeds = make_seed_range(
        arguments.parse_integer("seed", seed), arguments.parse_integer("episodes", episodes)
    )
    names = arguments.parse_policy_names("entrants", entrants)
    env_file, overrides = arguments.parse_env_arguments(env_config, None, overrides)
    if "seats" in overrides:
        raise InputError("--set seats: the entrants control all agents.")
    call = partial(
        run_tournament,
        names,
        episodes=episodes,
        seed=seed,
        sample=sample,
        env=env,
        env_config=env_file,
        overrides=overrides,
    )
    command = command or arguments.format_call(call)
    with (
        StatusPrinter(progress).report_compilation(),
        use_device(device),
        trust_policies(trust, names),
    ):
        policies = find_evaluated_policies(names)
        entries = {policy.name: to_seat_entry(policy.name) for policy in policies}
        config = choose_tournament_env(entries, env, env_file, overrides)
        entries = {name: resolve_seat_entry(config, name, sample) for name in entries}
        if report:
            content = _play_with_report(config, entries, seeds, report, command)
        else:
            content = play_tournament(config, entries, seeds)
    save_content(result_path, content)
    return TournamentResult(
        content, partial(call, device=device, trust=trust, progress=progress, command=command)
    )


def _play_with_report(
    config: EnvConfig, entries: dict[str, str], seeds: np.ndarray, directory: Path, command: str
) -> Content:
    from combatrl.reports.provenance import collect_provenance
    from combatrl.reports.tournament import build_tournament_report
    from combatrl.reports.writer import create_report

    with create_report(directory) as writer:
        content = play_tournament(config, entries, seeds, writer.write_rows)
        content |= collect_provenance(
            command, env_config=config.to_dict(), entrants=describe_policies(entries)
        )
        first, second = (row["name"] for row in content["standings"][:2])
        assignment = assign_teams(config, PlayerLoader(config), entries[first], entries[second])
        caption = f"{first} against {second}"
        replays = writer.add_first_replay("leaders", caption, config, assignment, seeds)
        document = build_tournament_report(content, replays, writer)
        writer.write_documents(document, TournamentResult.FILE_NAME, content)
    return content


def _format_ratings(standings: list[Content], labels: list[str]) -> Iterator[str]:
    yield f"{'':{len(labels[0])}}{'rating':>7}{'won':>22}{'no winner':>20}{'lost':>20}"
    for label, row in zip(labels, standings, strict=True):
        low, high = row["intervals"]["rating"]
        line = f"{label}{row['rating']:7.0f} {f'({low:.0f}, {high:.0f})':14}"
        for key in RATE_KEYS:
            low, high = widen_to_extremes(row["intervals"][key])
            interval = f"({_format_percentage(low)}, {_format_percentage(high)})"
            line += f"{format_percent(row[key]):>7} {interval:12}"
        yield (line + "sides differ" * row["sides_differ"]).rstrip()


def _format_sides(standings: list[Content], labels: list[str]) -> Iterator[str]:
    indent = " " * len(labels[0])
    header = "".join(f"{title:>10}" for title in ("won", "no winner", "lost"))
    yield from ("", "By side:", f"{indent}{'as team 0':>30}{'as team 1':>34}")
    yield f"{indent}{header}    {header}"
    for label, row in zip(labels, standings, strict=True):
        sides = row["by_side"].values()
        yield label + "    ".join(
            "".join(f"{format_percent(side[key]):>10}" for key in RATE_KEYS) for side in sides
        )


def _format_cross_table(standings: list[Content], labels: list[str]) -> Iterator[str]:
    records = [record for row in standings for record in row["against"].values()]
    subjects = {"win_rate": "the row wins"}
    if any(record["draws"] for record in records):
        subjects["draw_rate"] = "have no winner"
    ranks = "".join(f"{rank:10} " for rank in range(1, len(standings) + 1))
    for key, subject in subjects.items():
        yield from ("", f"Percent of episodes against the column that {subject}, as team 0/team 1:")
        yield f"{'':{len(labels[0])}}{ranks}".rstrip()
        for label, row in zip(labels, standings, strict=True):
            cells = (_format_pair(row["against"].get(other["name"]), key) for other in standings)
            yield (label + "".join(cells)).rstrip()
    if any(record["sides_differ"] for record in records):
        yield "* The sides differ significantly."


def _format_pair(record: Content | None, key: str) -> str:
    if not record:
        return f"{'-':>10} "
    rates = "/".join(_format_percentage(side[key]) for side in record["by_side"].values())
    return f"{rates:>10}{'*' if record['sides_differ'] else ' '}"


def _format_percentage(fraction: float) -> str:
    return format_percent(fraction, 0).removesuffix("%")
