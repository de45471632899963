"""`list_runs`, the function behind `combatrl list runs`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from combatrl.api.paths import PathLike, parse_optional_path
from combatrl.api.results import Result, format_html
from combatrl.evaluation.learning_curves import list_common_metrics, read_last_point
from combatrl.evaluation.metrics import choose_default_metric, format_estimate, get_metric_sign
from combatrl.evaluation.runs import find_training_runs
from combatrl.storage.run_layout import RANKING_FILE, RUN_METADATA_FILE, read_run_metadata
from combatrl.storage.run_state import RunState, read_state
from combatrl.system.formatting import align_columns
from combatrl.validation.errors import InputError
from combatrl.validation.json_files import read_json

if TYPE_CHECKING:
    import pandas as pd

_MAX_DEPTH = 4
_KEYS = ("path", "state", "name", "started_at_utc", "env_id", "env_steps", "metric", "score")


class RunsResult(Result):
    """`result["runs"]` has a row for each run, oldest first."""

    def to_dataframe(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._content["runs"])

    def _repr_html_(self) -> str:
        return format_html([f"Runs in {self['directory']}"], self.to_dataframe())

    def _format_lines(self) -> Iterator[str]:
        if not self._content["runs"]:
            yield f"There is no run in {self['directory']}."
            return
        rows = [["run", "state", "started (UTC)", "env", "steps", "score"]]
        rows += map(_format_row, self._content["runs"])
        yield from align_columns(rows)


def list_runs(directory: PathLike | None = None) -> RunsResult:
    """List runs and sweeps with their state and score, as `combatrl list runs` does.

    A `state` is `training`, `finished`, `interrupted` or `failed`, or `unreadable` with an `error`.
    The `score` is the latest in training, of the best trial; a finished sweep's is its winner's.

    Args:
        directory: Where to search, 4 levels deep. Defaults to `runs` if it exists, else `.`.

    Raises:
        InputError: `directory` does not exist.
    """
    default = Path("runs" if Path("runs").is_dir() else ".")
    if not (root := parse_optional_path("directory", directory) or default).is_dir():
        raise InputError(f"{root}: no such directory.")
    rows = map(_summarize_run, _find_runs(root))
    runs = sorted(rows, key=lambda row: (str(row["started_at_utc"]), row["path"]))
    return RunsResult({"directory": str(root), "runs": runs})


def _find_runs(root: Path) -> Iterator[Path]:
    for directory, children, files in root.walk(follow_symlinks=True):
        if is_run := RUN_METADATA_FILE in files:
            yield directory
        is_leaf = is_run or len(directory.relative_to(root).parts) == _MAX_DEPTH
        children[:] = [] if is_leaf else [name for name in children if not name.startswith(".")]


def _summarize_run(run: Path) -> dict[str, Any]:
    row = dict.fromkeys((*_KEYS, "best_of", "error")) | {"path": str(run)}
    try:
        metadata, state = read_run_metadata(run), read_state(run)
        row |= {key: metadata.get(key) for key in ("name", "started_at_utc")}
        row |= {"state": state.value} | _read_training_score(run)
        if state == RunState.FINISHED and (run / RANKING_FILE).exists():
            ranking = read_json(run / RANKING_FILE)
            best, count = ranking["candidates"][0], len(ranking["candidates"])
            score = best["score"] if best["fresh_score"] is None else best["fresh_score"]
            row |= {"metric": ranking["metric"], "score": score, "best_of": count}
    except (InputError, OSError) as error:
        row |= {"state": "unreadable", "error": str(error)}
    return row


def _read_training_score(run: Path) -> dict[str, Any]:
    trials = find_training_runs([run])
    summary = {"env_id": trials[0].env_settings.get("env")}
    last_points = [[point] for point in map(read_last_point, trials) if point]
    if not (last_points and (names := list_common_metrics(last_points))):
        return summary
    metric = choose_default_metric(names)
    (best,) = max(last_points, key=lambda points: get_metric_sign(metric) * points[0][metric])
    score = {"metric": metric, "score": best[metric], "best_of": len(last_points)}
    return summary | score | {"env_steps": int(best["env_steps"])}


def _format_row(row: dict[str, Any]) -> list[str]:
    score = row["error"] or "-"
    if row["score"] is not None:
        score = format_estimate(row["metric"], {"value": row["score"], "interval": None})
        score += f", best of {row['best_of']}" * (row["best_of"] > 1)
    started = str(row["started_at_utc"] or "-")[:16].replace("T", " ")
    steps = "-" if row["env_steps"] is None else f"{row['env_steps']:,}"
    return [row["path"], row["state"], started, str(row["env_id"] or "-"), steps, score]
