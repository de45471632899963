"""`play_episode`, the function behind `combatrl play`."""

from combatrl.api import arguments
from combatrl.api.arguments import Overrides
from combatrl.api.console import StatusPrinter
from combatrl.api.episode_text import create_formatter
from combatrl.api.paths import PathLike, parse_path_string
from combatrl.api.results import Content, Result
from combatrl.evaluation.policy_selection import (
    AssignedEnv,
    assign_evaluated_policy,
    trust_policies,
)
from combatrl.storage.live_runs import pin_runs
from combatrl.storage.plugins import format_command
from combatrl.validation.errors import InputError


class PlayResult(Result):
    """One episode's outcome. `result["replay"]` is its replay's directory, if one was saved."""

    def __init__(self, content: Content, lines: list[str]) -> None:
        super().__init__(content)
        self._lines = lines

    def _format_lines(self) -> list[str]:
        return self._lines


@pin_runs()
def play_episode(
    policy: PathLike = "random",
    *,
    seed: int | None = None,
    sample: bool | None = None,
    env: str | None = None,
    env_config: PathLike | Overrides | None = None,
    config: Overrides | None = None,
    overrides: Overrides | None = None,
    save_replay: bool = False,
    output_directory: PathLike | None = None,
    trust: bool = False,
    progress: bool = True,
) -> PlayResult:
    """Play one episode, as `combatrl play` does. Print the result to see its events.

    Args:
        policy: A `Run`, a directory, or a scripted policy's name.
        seed: Defaults to the env file's.
        save_replay: Whether to write a replay directory.
        output_directory: The replay's parent directory. Defaults to `replays`.

    The other arguments, and the exceptions, are those of `evaluate_policies`.
    """
    if output_directory and not save_replay:
        raise InputError("--out is the directory for a replay. Add --save-replay.")
    name = arguments.parse_policy_name("policy", policy)
    seed = None if seed is None else arguments.parse_integer("seed", seed)
    env_file, overrides = arguments.parse_env_arguments(env_config, config, overrides)
    if save_replay:
        overrides |= {"capture_replays": True, "replay_sample_rate": 1.0}
    if output_directory:
        overrides["replay_dir"] = parse_path_string("output_directory", output_directory)
    with StatusPrinter(progress).report_compilation(), trust_policies(trust, [name]):
        return _run_episode(assign_evaluated_policy(name, env, env_file, overrides, sample), seed)


def _run_episode(assigned: AssignedEnv, seed: int | None) -> PlayResult:
    config, assignment = assigned.config, assigned.assignment
    arena = config.create_arena(1, seed, autoreset=False, assignment=assignment)
    formatter = create_formatter(arena)
    arena.reset()
    policy_indices = zip(assignment.all_agent_ids, arena.game.seating[0], strict=True)
    players = {agent_id: assignment.players[index].name for agent_id, index in policy_indices}
    episode_id = formatter.format_episode_id()
    lines = [episode_id]
    for (agent_id, name), role in zip(players.items(), formatter.list_roles(), strict=True):
        lines.append(f"  {agent_id} ({role}): {name}" if role else f"  {agent_id}: {name}")
    while arena.running[0]:
        columns = arena.game.list_active_columns(0)
        arena.advance()
        formatter.add_step(columns)

    assert arena.finished
    returns = dict(zip(arena.agent_ids, arena.finished.returns[0].tolist(), strict=True))
    content = {
        "match_id": episode_id,
        "seed": int(arena.game.seeds[0]),
        "players": players,
        "steps": int(arena.lengths[0]),
        **formatter.summarize_outcome(),
        "returns": returns,
    }
    satisfied = {}
    if config.goals:
        verdicts = arena.finished.outcomes[0, :, -1].tolist()
        content["satisfied"] = satisfied = dict(zip(arena.agent_ids, verdicts, strict=True))
    lines += formatter.format_events(satisfied)
    lines += [f"{agent_id} earned {value:.3f}" for agent_id, value in returns.items()]
    lines += [
        f"{agent} {'satisfied' if holds else 'violated'} {config.goals[agent].caption}"
        for agent, holds in satisfied.items()
    ]
    replay_path = arena.recorder and arena.recorder.latest
    if replay_path:
        lines.append(f"Replay saved in {replay_path}")
        lines.append(f"Next: {format_command('replay', replay_path)}")
    return PlayResult(content | {"replay": replay_path and str(replay_path)}, lines)
