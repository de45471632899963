"""Draws charts that are legible in one column of a paper, and in greyscale."""

import io
import itertools
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import colors, figure, lines, ticker

from combatrl.evaluation.learning_curves import Curve
from combatrl.evaluation.metrics import get_metric_heading, is_rate
from combatrl.reports.document import Figure
from combatrl.reports.exports import format_csv, replace_control_characters

#: The Okabe-Ito palette, which colour-blind readers can distinguish.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#808080")
#: Each series also has its own dashes and marker, for greyscale.
_LINE_STYLES: list[dict[str, Any]] = [
    {"color": colour, "linestyle": dashes, "marker": marker, "markersize": 3.5, "linewidth": 1.2}
    for colour, dashes, marker in zip(_COLOURS, ("-", "--", "-.", ":") * 2, "os^DvPX*", strict=True)
]
MAX_LINES, MAX_ROWS = len(_LINE_STYLES), 20
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "combatrl",
    # Publishers reject the default Type 3 fonts.
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#70767f",
    "grid.color": "#e2e5ea",
    "axes.axisbelow": True,
}
#: Without dates, equal results give equal files.
_METADATA: dict[str, dict[str, None]] = {
    "svg": dict.fromkeys(["Creator", "Date", "Type"]),
    "pdf": {"CreationDate": None},
}
COLUMN_WIDTH_INCHES, _MAX_LABEL_LENGTH = 3.3, 48


class LabelledEstimate(NamedTuple):
    label: str
    value: float
    interval: Sequence[float] | None


class Chart(figure.Figure):
    """A figure that is saved with the charts' style, and that a notebook shows without pyplot."""

    @matplotlib.rc_context(_STYLE)
    def savefig(self, *args: Any, **kwargs: Any) -> None:
        super().savefig(*args, **kwargs)

    def encode(self, file_format: str) -> bytes:
        buffer, dpi = io.BytesIO(), 300 if file_format == "png" else 100
        self.savefig(buffer, format=file_format, dpi=dpi, metadata=_METADATA.get(file_format))
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encode("png")


def export_chart(chart: Chart, name: str, caption: str, rows: Iterable[Mapping]) -> Figure:
    """`rows` are the plotted values."""
    svg = chart.encode("svg")
    # The PDF reuses the layout, which takes longer than drawing.
    chart.set_layout_engine(None)
    files = {"svg": svg, "pdf": chart.encode("pdf"), "csv": format_csv(rows).encode()}
    return Figure(name, caption, files)


@matplotlib.rc_context(_STYLE)
def plot_curves(
    metric: str, aggregates: Mapping[str, np.ndarray], runs: Mapping[str, Sequence[Curve]]
) -> Chart:
    """Plot each method's `aggregate_curves`, and a thin line where only some of its runs go on."""
    axes = _plot_bands(aggregates)
    for style, (name, curves) in zip(_LINE_STYLES, runs.items(), strict=False):
        end = aggregates[name][0].max(initial=0)
        for curve in (curve for curve in curves if curve.steps[-1] > end):
            steps = np.append(max(end, curve.steps[0]), curve.steps[curve.steps > end])
            axes.plot(steps, curve.interpolate(steps), **style | {"marker": "", "linewidth": 0.5})
    axes.set(xlabel="Env steps", xlim=0)
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    _label_axis(axes.yaxis, metric, f"{get_metric_heading(metric)}, in training")
    return axes.figure


@matplotlib.rc_context(_STYLE)
def plot_profiles(metric: str, profiles: Mapping[str, np.ndarray]) -> Chart:
    """Each profile is `[4, points]`: thresholds, fractions of runs, and their interval."""
    axes = _plot_bands(profiles, step="post")
    _label_axis(axes.xaxis, metric, f"{get_metric_heading(metric)}, threshold")
    _label_axis(axes.yaxis, "run_rate", "Runs above the threshold")
    return axes.figure


@matplotlib.rc_context(_STYLE)
def plot_intervals(
    metric: str, estimates: Sequence[LabelledEstimate], reference: float | None = None
) -> Chart:
    """Plot a point and its interval on each row, below its label."""
    # A label such as "A over B" gets a second line, since shortening would cut out its middle.
    labels = [
        textwrap.wrap(_format_label(estimate.label, 2 * _MAX_LABEL_LENGTH), _MAX_LABEL_LENGTH)
        for estimate in estimates
    ]
    positions = np.cumsum([0.55 + 0.45 * len(label_lines) for label_lines in labels])
    axes, colour = _create_axes(0.55 + 0.29 * positions[-1]), _COLOURS[0]
    axes.hlines(positions, *_get_bounds(estimates), color=colour, alpha=0.45, linewidth=4)
    axes.plot([estimate.value for estimate in estimates], positions, "o", color=colour, ms=3.5)
    for position, label in zip(positions, map("\n".join, labels), strict=True):
        axes.text(0, position - 0.24, label, transform=axes.get_yaxis_transform(), in_layout=False)
    if reference is not None:
        axes.axvline(reference, color="#70767f", linestyle="--", linewidth=0.8)
    axes.set(yticks=[], ylim=(positions[-1] + 0.4, 0.25))
    axes.spines.left.set_visible(False)
    axes.grid(axis="x")
    _label_axis(axes.xaxis, metric)
    return axes.figure


@matplotlib.rc_context(_STYLE)
def plot_score_by_setting(
    metric: str, setting: str, values: Sequence[float], estimates: Sequence[LabelledEstimate]
) -> Chart:
    """Plot each score at its numeric setting. The first `MAX_ROWS` points get their labels."""
    axes, scores = _create_axes(2.3), [estimate.value for estimate in estimates]
    axes.vlines(values, *_get_bounds(estimates), color=_COLOURS[0], alpha=0.4)
    axes.plot(values, scores, "o", color=_COLOURS[0], ms=3.5)
    axes.set(xlabel=_format_label(setting), xmargin=0.15)
    axes.locator_params("x", nbins=4)
    if min(values) > 0 and max(values) > 50 * min(values):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    # Points that nearly coincide share one annotation.
    resolution = (1 if is_rate(metric) else np.ptp(_get_bounds(estimates)) or 1) / 12
    groups: dict[Any, list[int]] = {}
    for index in range(min(len(values), MAX_ROWS)):
        groups.setdefault((values[index], round(scores[index] / resolution)), []).append(index)
    for indices in groups.values():
        text = ", ".join(estimates[index].label for index in indices)
        point = values[indices[0]], scores[indices[0]]
        axes.annotate(text, point, (4, 0), textcoords="offset points", va="center")
    axes.grid()
    _label_axis(axes.yaxis, metric)
    return axes.figure


@matplotlib.rc_context(_STYLE)
def plot_matrices(
    metric: str,
    names: tuple[Sequence[str], Sequence[str]],
    panels: Mapping[str, tuple[np.ndarray, Sequence[Sequence[str]]]],
) -> Chart:
    """Plot each panel's `[rows, columns]` scores with their texts. `names` label both axes."""
    row_names, column_names = names
    chart = _create_chart(1.2 + len(panels) * (0.3 + 0.3 * len(row_names)))
    all_axes = chart.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    finite = np.ma.masked_invalid([scores for scores, _ in panels.values()])
    norm = colors.Normalize(*((0, 1) if is_rate(metric) else (finite.min(), finite.max())))
    for axes, (title, (scores, texts)) in zip(all_axes, panels.items(), strict=True):
        mesh = _draw_matrix(axes, _format_tick_labels(row_names), scores, texts, "Blues", norm)
        axes.set_title(_format_label(title))
    labels, positions = _format_tick_labels(column_names), np.arange(len(column_names)) + 0.5
    axes.set_xticks(positions, labels, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_xlabel("Opponent")
    colorbar = chart.colorbar(mesh, ax=all_axes[0], location="top", aspect=30)
    _label_axis(colorbar.ax.xaxis, metric, margin=0)
    return chart


@matplotlib.rc_context(_STYLE)
def plot_win_matrix(
    metric: str, names: Sequence[str], scores: np.ndarray, texts: Sequence[Sequence[str]]
) -> Chart:
    """Plot square `scores` on a scale that diverges from 50%. Columns have the rows' ranks."""
    labels = [f"{_format_label(name)} (#{rank})" for rank, name in enumerate(names, 1)]
    width = 0.2 + 0.055 * max(map(len, labels)) + 0.33 * len(names)
    chart = Chart((max(width, COLUMN_WIDTH_INCHES), 1 + 0.25 * len(names)), layout="constrained")
    axes = chart.add_subplot()
    mesh = _draw_matrix(axes, labels, scores, texts, "RdBu", colors.Normalize(0, 1), font_size=7.5)
    axes.set_xticks(np.arange(len(names)) + 0.5, [f"#{rank + 1}" for rank in range(len(names))])
    axes.set_xlabel("Opponent")
    colorbar = chart.colorbar(mesh, location="top", aspect=12 * width, fraction=0.3, pad=0.02)
    _label_axis(colorbar.ax.xaxis, metric, margin=0)
    return chart


@matplotlib.rc_context(_STYLE)
def plot_crossings(
    metric: str,
    setting: str,
    series: Mapping[str, np.ndarray],
    crossings: Sequence[LabelledEstimate],
) -> Chart:
    """Plot `[4, points]` arrays of settings, rates and their bounds, and where they cross 50%."""
    axes = _plot_bands(series)
    for line in axes.lines:
        line.set_markevery(None)
    axes.axhline(0.5, color="#70767f", linestyle="--", linewidth=0.8)
    for crossing in crossings:
        axes.plot(crossing.interval, [0.5, 0.5], "|-", color="black", linewidth=1.5)
    axes.set_xlabel(_format_label(setting))
    _label_axis(axes.yaxis, metric)
    return axes.figure


@matplotlib.rc_context(_STYLE)
def plot_heat_maps(fractions: Mapping[str, np.ndarray]) -> Chart:
    """Plot on one log scale, since the spawn cells would dominate a linear one."""
    column_count = min(len(fractions), 2)
    row_count, (height, width) = math.ceil(len(fractions) / 2), next(iter(fractions.values())).shape
    chart = _create_chart(0.85 + row_count * (0.22 + min(2.8 / column_count * height / width, 2)))
    grid = chart.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False)
    norm, colormap = colors.LogNorm(1e-5, 1, clip=True), matplotlib.colormaps["Blues"]
    for axes, name in itertools.zip_longest(grid.flat, fractions):
        if name is None:
            axes.set_axis_off()
            continue
        extent = 0, 1, 1, 0
        image = axes.imshow(fractions[name], colormap, norm, interpolation="none", extent=extent)
        axes.set(xticks=[0, 1], yticks=[0, 1], aspect=height / width)
        axes.set_title(_format_label(name, _MAX_LABEL_LENGTH // column_count), y=1, pad=3)
        axes.spines[:].set_visible(True)
    chart.supxlabel("x / map width", size=7.5)
    chart.supylabel("y / map height", size=7.5)
    colorbar = chart.colorbar(image, ax=grid, location="top", aspect=30, label="Time in a cell")
    colorbar.set_ticks([1e-4, 1e-2, 1], labels=["0.01%", "1%", "100%"])
    colorbar.minorticks_off()
    return chart


def _create_axes(height_inches: float) -> Any:
    return _create_chart(height_inches).add_subplot()


def _create_chart(height_inches: float) -> Chart:
    return Chart((COLUMN_WIDTH_INCHES, height_inches), layout="constrained")


def _draw_matrix(
    axes: Any,
    row_labels: Sequence[str],
    scores: np.ndarray,
    texts: Sequence[Sequence[str]],
    colormap: str,
    norm: colors.Normalize,
    font_size: float = 6,
) -> Any:
    """Return the mesh, for a colour bar."""
    mesh = axes.pcolormesh(scores, cmap=colormap, norm=norm, edgecolor="white", linewidth=0.5)
    luminances = mesh.to_rgba(scores)[..., :3] @ (0.299, 0.587, 0.114)
    for (row, column), luminance in np.ndenumerate(luminances):
        style = {"color": "white" if luminance < 0.52 else "black", "in_layout": False}
        axes.text(
            column + 0.5,
            row + 0.5,
            texts[row][column],
            ha="center",
            va="center",
            size=font_size,
            **style,
        )
    axes.set_yticks(np.arange(len(row_labels)) + 0.5, row_labels)
    axes.set_ylim(len(row_labels), 0)
    axes.tick_params(length=0, labelsize=font_size + 0.5)
    axes.spines[:].set_visible(False)
    return mesh


def _plot_bands(series: Mapping[str, np.ndarray], step: str | None = None) -> Any:
    """Plot each `[4, points]` array of x, y and the bounds of y. Return the axes."""
    labels = [_format_label(name) for name in series][:MAX_LINES]
    column_count = 2 if max(map(len, labels)) <= 20 else 1
    axes = _create_axes(2.1 + 0.16 * math.ceil(len(labels) / column_count))
    for index, (style, values) in enumerate(zip(_LINE_STYLES, series.values(), strict=False)):
        x, y, low, high = values
        if np.isfinite(low).any():
            axes.fill_between(x, low, high, step=step, color=style["color"], alpha=0.14, lw=0)
        # The markers of different series are staggered, so that equal curves stay distinguishable.
        marker_indices = list(range(index * len(x) // 48, len(x), max(len(x) // 6, 1)))
        drawstyle = f"steps-{step}" if step else "default"
        axes.plot(x, y, drawstyle=drawstyle, markevery=marker_indices, label=labels[index], **style)
    # Explicit handles, because `legend` omits a label that starts with an underscore.
    handles = [lines.Line2D([], [], **style) for style in _LINE_STYLES[: len(labels)]]
    options = {"frameon": False, "ncols": column_count, "handlelength": 3, "borderpad": 0}
    axes.figure.legend(handles, labels, loc="outside upper center", **options)
    axes.grid()
    return axes


def _label_axis(axis: Any, metric: str, title: str | None = None, margin: float = 0.03) -> None:
    axis.set_label_text(_format_label(title or get_metric_heading(metric)))
    if is_rate(metric):
        axis.set_major_formatter(ticker.PercentFormatter(1))
        axis.set_ticks([0, 0.25, 0.5, 0.75, 1])
        axis.axes.set(**{f"{axis.axis_name}lim": (-margin, 1 + margin)})


def _get_bounds(estimates: Sequence[LabelledEstimate]) -> np.ndarray:
    return np.array([item.interval or (item.value, item.value) for item in estimates]).T


def _format_tick_labels(names: Sequence[str]) -> list[str]:
    return [_format_label(name, 18) for name in names]


def _format_label(text: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Shorten `text` in the middle."""
    text, half = replace_control_characters(text), (max_length - 1) // 2
    return text if len(text) <= max_length else f"{text[:half]}…{text[-half:]}"
