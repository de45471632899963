"""Builds the section on each agent's formula: its satisfaction rate and its failures."""

import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from combatrl.envs.config.base import EnvConfig
from combatrl.evaluation.descriptions import describe_automaton_state
from combatrl.ltlf import Automaton, to_digraph
from combatrl.ltlf.drawing import render_graph
from combatrl.reports.cells import create_fraction_cell, create_shaded_cell
from combatrl.reports.document import (
    Block,
    Cell,
    Code,
    Collapsible,
    Figure,
    Gallery,
    NumericCell,
    Section,
    Table,
    Text,
)
from combatrl.reports.exports import format_csv
from combatrl.reports.glossary import define_formula, define_terms
from combatrl.reports.layout import AUTOMATA_DIRECTORY, to_file_stem
from combatrl.reports.writer import ReportWriter
from combatrl.system.formatting import format_percent
from combatrl.validation.errors import InputError, RunError
from combatrl.validation.paths import sanitize_file_name

Method = Mapping[str, Any]
_METRIC = "satisfied_rate"
_MAX_STATES, _MAX_EDGES, _MAX_DRAWN_EDGES = 40, 120, 60


def build_formula_section(
    config: EnvConfig, methods: Sequence[Method], writer: ReportWriter
) -> Section:
    agents = list(methods[0]["formulas"])
    if not agents:
        return Section("Formulas", [])
    rows = [
        [
            method["name"],
            *(create_shaded_cell(_METRIC, method["formulas"][agent], (0, 1)) for agent in agents),
        ]
        for method in methods
    ]
    caption = "Episodes in which each agent's formula was satisfied."
    blocks: list[Block] = [Table("satisfied", caption, ["Policy", *agents], rows)]
    blocks.append(define_terms("Label", "State"))
    shown_methods = [
        method for method in methods if method["kind"] != "baseline" or method["name"] == "random"
    ]
    worst_agent = min(agents, key=lambda agent: methods[0]["formulas"][agent]["value"])
    for agent_index, agent in enumerate(agents):
        automaton = config.goals[agent]
        results = {method["name"]: method["formulas"][agent] for method in shown_methods}
        stem = to_file_stem(f"{agent_index}_{agent}")
        dot_path = f"{AUTOMATA_DIRECTORY}/{agent_index}_{sanitize_file_name(agent)}.dot"
        drawing = _build_automaton_diagram(automaton, agent, results, stem, dot_path, writer)
        agent_blocks = [
            Code(automaton.caption, "formula"),
            define_formula(automaton.formula, automaton.atoms, config.all_agent_ids),
            _build_failure_table(agent, results, stem),
            _build_state_table(automaton, agent, results, stem),
            *drawing,
        ]
        blocks.append(Collapsible(f"The formula of {agent}", agent_blocks, agent == worst_agent))
    return Section("Formulas", blocks)


def _build_failure_table(agent: str, results: Mapping[str, Any], stem: str) -> Block:
    rows: list[list[Cell]] = []
    for name, formula in results.items():
        for failure in formula["failures"]:
            low, median, high = failure["step_quartiles"]
            steps = {"": median, "lower quartile": low, "upper quartile": high}
            failure_kind = "violated" if failure["is_final"] else "unmet at the end"
            rows.append(
                [
                    name,
                    f"{failure_kind}, in state {failure['state']}",
                    create_fraction_cell(failure["share"]),
                    NumericCell(f"{median:,.0f}", steps, [f"{low:,.0f} to {high:,.0f}"]),
                    ", ".join(failure["labels"]) or "none",
                ]
            )
    if not rows:
        return Text("It held in every episode.")
    caption = (
        f"Where the formula of {agent} failed: the median step with its quartiles, and the "
        "formula's labels that were true in that step."
    )
    header = ["Policy", "How", "Episodes", "Step", "True labels"]
    return Table(f"failures_{stem}", caption, header, rows, key_count=2)


def _build_state_table(
    automaton: Automaton, agent: str, results: Mapping[str, Any], stem: str
) -> Table:
    def sum_visit_rates(state: int) -> float:
        return sum(formula["reached"].get(str(state), 0) for formula in results.values())

    def create_state_cell(formula: Mapping[str, Any], state: str) -> NumericCell:
        visit_rate, final_rate = formula["reached"].get(state, 0), formula["ended"].get(state, 0)
        values, detail = {"": visit_rate, "ended": final_rate}, format_percent(final_rate)
        return NumericCell(
            format_percent(visit_rate), values, [f"{detail} ended here"], shade=visit_rate
        )

    states = sorted(
        sorted(range(automaton.num_states), key=sum_visit_rates, reverse=True)[:_MAX_STATES]
    )
    rows: list[list[Cell]] = []
    for state in states:
        description = describe_automaton_state(automaton.accepting[state], automaton.decided[state])
        cells = [create_state_cell(formula, str(state)) for formula in results.values()]
        rows.append([f"State {state}: {description}", *cells])
    caption = f"Episodes in which the automaton of {agent} reached each state."
    if len(states) < automaton.num_states:
        caption += f" These are the {len(states)} most reached of {automaton.num_states:,}."
    return Table(f"states_{stem}", caption, ["State", *results], rows)


def _build_automaton_diagram(
    automaton: Automaton,
    agent: str,
    results: Mapping[str, Any],
    stem: str,
    dot_path: str,
    writer: ReportWriter,
) -> list[Block]:
    try:
        edges = automaton.edges()
    except InputError:
        return [Text("The automaton is too large to show.")]
    name, formula = next(iter(results.items()))
    state_shades = [formula["reached"].get(str(state), 0) for state in range(automaton.num_states)]
    graph = to_digraph(automaton, f"{agent}: {automaton.caption}", state_shades)
    writer.add_file(dot_path, graph.source)
    if len(edges) <= _MAX_DRAWN_EDGES and shutil.which("dot"):
        try:
            graph = to_digraph(automaton, None, state_shades)
            # From top to bottom, it fits a phone and one column of a paper better.
            graph.graph_attr["rankdir"] = "TB"
            files = {suffix: render_graph(graph, suffix) for suffix in ("svg", "pdf")}
            rows = (dict(zip(("source", "target", "guard"), edge, strict=True)) for edge in edges)
            caption = (
                f"The automaton of {agent}. Each state shows the percentage of the episodes of "
                f"{name} that reached it, and a double ring accepts."
            )
            figure = Figure(
                f"automaton_{stem}", caption, files | {"csv": format_csv(rows).encode()}
            )
            return [Gallery([figure], is_wide=True)]
        except RunError:
            pass
    if len(edges) > _MAX_EDGES:
        return [Text(f"The automaton has {len(edges):,} edges. They are in {dot_path}.")]
    transitions = [[str(source), str(target), guard] for source, target, guard in edges]
    caption = f"The transitions of the automaton of {agent}."
    return [Table(f"automaton_{stem}", caption, ["From state", "To", "When"], transitions)]
