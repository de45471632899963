"""Builds the sections on behaviour: rewards, actions, the game's metrics, and replays."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from combatrl.evaluation.method_evaluator import MethodEvaluator
from combatrl.evaluation.metrics import LENGTH, RETURN, get_metric_heading
from combatrl.games.metrics_recorder import ACTION_RATE_PREFIX
from combatrl.reports.cells import create_estimate_cell, create_fraction_cell, create_value_cell
from combatrl.reports.charts import export_chart, plot_heat_maps
from combatrl.reports.document import Block, Cell, Figure, Gallery, Section, Table, Text
from combatrl.reports.glossary import define_terms
from combatrl.reports.writer import ReportWriter

Method = Mapping[str, Any]
#: The number of methods that get replays.
_MAX_REPLAY_METHODS = 3
_MAX_MAPS = 10


def build_replay_section(
    evaluator: MethodEvaluator, methods: Sequence[Method], writer: ReportWriter
) -> Section:
    names, replays = [method["name"] for method in methods if method["kind"] != "baseline"], []
    for highlight in chain(*map(evaluator.highlights.__getitem__, names[:_MAX_REPLAY_METHODS])):
        caption = f"{highlight.kind.capitalize()} episode of {highlight.policy_name}"
        record = partial(highlight.create_recording, evaluator.seeds)
        replays.append(writer.add_replay(highlight.kind, caption, highlight.config, record))
    note = Text("With episodes sorted by score and then by return, the typical one is the median.")
    return Section("Replays", [note, *replays] if replays else [])


def build_behaviour_section(evaluator: MethodEvaluator, methods: Sequence[Method]) -> Section:
    names, blocks = [method["name"] for method in methods], list[Block]()
    if titles := evaluator.config.game_class.metrics_recorder_class.titles:
        rows: list[list[Cell]] = [
            [title, *(create_value_cell(key, method["behaviour"][key]) for method in methods)]
            for key, title in titles.items()
        ]
        blocks.append(Table("behaviour", "Means for an episode.", ["Metric", *names], rows))
    rows = []
    for key in methods[0]["behaviour"]:
        if key.startswith(ACTION_RATE_PREFIX):
            cells = [create_fraction_cell(method["behaviour"][key]) for method in methods]
            rows.append([key.removeprefix(ACTION_RATE_PREFIX), *cells])
    blocks.append(Table("actions", "How often each action was taken.", ["Action", *names], rows))
    if evaluator.visits:
        blocks.append(Gallery([_build_position_figure(names, evaluator.visits)]))
    return Section("Behaviour", blocks)


def _build_position_figure(names: Sequence[str], visits: Mapping[str, np.ndarray]) -> Figure:
    fractions = {name: visits[name] / max(visits[name].sum(), 1) for name in names[:_MAX_MAPS]}
    caption = "Where each policy's agents spend their time, on a log scale."
    caption += f" The first {_MAX_MAPS} are drawn." * (len(names) > _MAX_MAPS)
    rows = (
        {"method": name, "row": row, "column": column, "fraction": fraction}
        for name, cells in fractions.items()
        for (row, column), fraction in np.ndenumerate(cells)
        if fraction
    )
    return export_chart(plot_heat_maps(fractions), "positions", caption, rows)


def build_reward_section(methods: Sequence[Method]) -> Section:
    rows = [
        [key, *(create_value_cell("", method["reward_components"][key]) for method in methods)]
        for key in methods[0]["reward_components"]
        if any(abs(method["reward_components"][key]) > 1e-9 for method in methods)
    ]
    for key in (RETURN, LENGTH):
        cells = [create_estimate_cell(key, method["outcomes"][key]) for method in methods]
        rows.append([get_metric_heading(key), *cells])
    header = ["Component", *(method["name"] for method in methods)]
    caption = "Means for one agent in an episode. The weighted components add up to the return."
    return Section(
        "Rewards", [Table("rewards", caption, header, rows), define_terms(RETURN, LENGTH)]
    )
