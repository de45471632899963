"""Writes a report's directory atomically."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from combatrl.arena.assignment import PolicyAssignment
from combatrl.arena.recording import Recording
from combatrl.arena.replay import write_replay
from combatrl.envs.config.base import EnvConfig
from combatrl.evaluation.highlights import MAX_RECORDED_ACTIONS, record_episode
from combatrl.replays.loading import open_replay
from combatrl.reports import exports, layout
from combatrl.reports.document import (
    Block,
    Collapsible,
    Definitions,
    Figure,
    Gallery,
    ReplayBlock,
    Report,
    Section,
    Table,
    Text,
)
from combatrl.reports.pages import render_report_markdown, render_report_page
from combatrl.reports.table_images import draw_table
from combatrl.reports.tables import append_rows
from combatrl.system.atomic_writes import extend_directory
from combatrl.validation.errors import RunError
from combatrl.validation.json_files import format_json

#: Each holds a table in memory.
_MAX_PENDING_WRITES = 2


class ReportWriter:
    def __init__(self, directory: Path, final_directory: Path, executor: Executor) -> None:
        """Files are written into `directory`, which becomes `final_directory` at the end."""
        self.directory, self.final_directory, self._replay_count = directory, final_directory, 0
        self._executor, self._pending_writes = executor, deque[Future[None]]()

    def write_rows(self, table_name: str, rows: Any) -> None:
        """Write in a thread, while the next episodes run. The caller must not modify `rows`."""
        self.wait_for_rows(_MAX_PENDING_WRITES - 1)
        write = self._executor.submit(append_rows, self.directory, table_name, rows)
        self._pending_writes.append(write)

    def wait_for_rows(self, max_pending: int = 0) -> None:
        """Wait until at most `max_pending` writes remain, and raise the error of a failed one."""
        while len(self._pending_writes) > max_pending:
            self._pending_writes.popleft().result()

    def add_replay(
        self, kind: str, caption: str, config: EnvConfig, record: Callable[[], Recording]
    ) -> ReplayBlock | Text:
        """Return a note instead if the episode that `record` plays cannot be repeated."""
        self._replay_count += 1
        try:
            name, files = config.stream_replay(record())
            relative_path = f"{layout.REPLAYS_DIRECTORY}/{self._replay_count}_{kind}_{name}"
            write_replay(self.directory / relative_path, files)
        except RunError as error:
            return Text(f"{caption} has no replay: {error}")
        return ReplayBlock(caption, open_replay(self.directory / relative_path), relative_path)

    def add_first_replay(
        self,
        kind: str,
        caption: str,
        config: EnvConfig,
        assignment: PolicyAssignment,
        seeds: np.ndarray,
    ) -> list[Block]:
        """Return the replay of the first seed's episode, or nothing if it is too long."""
        recording, _ = record_episode(config, assignment, seeds[:1])
        if len(recording.actions) * len(recording.players) > MAX_RECORDED_ACTIONS:
            return []
        return [self.add_replay(kind, caption, config, lambda: recording)]

    def add_file(self, name: str, content: str | bytes) -> None:
        (path := self.directory / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def write_documents(self, report: Report, result_name: str, result: Mapping[str, Any]) -> None:
        sections = (
            Section(title, self._export_blocks(blocks)) for title, blocks in report.sections
        )
        report = report._replace(sections=[section for section in sections if section.blocks])
        self.wait_for_rows()
        files = {result_name: "Every result on this page, unrounded."} | {
            name: description
            for name, description in layout.DATA_FILE_DESCRIPTIONS.items()
            if (self.directory / name).exists()
        }
        self.add_file(result_name, format_json(result) + "\n")
        self.add_file(layout.MARKDOWN_FILE, render_report_markdown(report, files))
        self.add_file(layout.REPORT_PAGE_FILE, render_report_page(report, files))

    def _export_blocks(self, blocks: Iterable[Block]) -> list[Block]:
        """Write the files of each table and figure, and return the blocks that are not empty."""
        retained: list[Block] = []
        for block in blocks:
            match block:
                case Table(rows=[]) | Gallery(figures=[]):
                    continue
                case Definitions() if not block.terms:
                    continue
                case Table():
                    csv, latex = exports.format_table_csv(block), exports.format_table_latex(block)
                    self._add_exports(block, *draw_table(block).values(), csv, latex)
                case Gallery():
                    for figure in block.figures:
                        latex = exports.format_figure_latex(figure, figure.paths["PDF"])
                        self._add_exports(figure, *figure.files.values(), latex)
                case Collapsible():
                    block = block._replace(blocks=self._export_blocks(block.blocks))
            retained.append(block)
        return retained

    def _add_exports(self, element: Table | Figure, *contents: str | bytes) -> None:
        for path, content in zip(element.paths.values(), contents, strict=True):
            self.add_file(path, content)


@contextmanager
def create_report(directory: Path) -> Iterator[ReportWriter]:
    with extend_directory(directory) as temporary_directory, ThreadPoolExecutor(1) as executor:
        yield (writer := ReportWriter(temporary_directory, directory, executor))
        writer.wait_for_rows()
