import csv
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from combatrl.api.listing import list_names
from combatrl.evaluation.metrics import format_interval
from combatrl.reports.cells import create_estimate_cell
from combatrl.reports.document import Table
from combatrl.reports.exports import escape_latex, format_table_csv, format_table_latex
from combatrl.reports.glossary import describe_label
from combatrl.reports.table_images import draw_table
from combatrl.system.formatting import format_percent, format_probability

LATEX_INJECTION = '[1] \\input{x} $a^b_c$ & 5% #~<|>`"--\né'
ESTIMATE = create_estimate_cell("win_rate", {"value": 1 / 3, "interval": (0.25, 0.5)})


@pytest.mark.parametrize(
    ("value", "percent", "probability"),
    [
        (0, "0.0%", "0.0000"),
        (-1e-15, "0.0%", "0.0000"),
        (0.512, "51.2%", "0.5120"),
        (1, "100.0%", "1.0000"),
        (0.9996, "99.96%", "0.9996"),
        (0.0004, "0.04%", "0.0004"),
        (0.9999995, "99.99995%", "0.9999995"),
        (1 - 1e-9, ">99.99999%", ">0.9999999"),
        (1e-9, "<0.00001%", "<0.0000001"),
    ],
)
def test_only_certainty_is_shown_as_0_or_1(value, percent, probability):
    assert (format_percent(value), format_probability(value)) == (percent, probability)


def test_an_interval_is_only_rounded_outwards():
    assert format_interval("win_rate", (1e-9, 0.0004)) == "0.0% to 0.04%"
    assert format_interval("win_rate", (0.9996, 0.9999)) == "99.96% to 100.0%"


def test_csv_has_unrounded_values_and_no_formula():
    text = format_table_csv(Table("t", "", ["Policy", "@a"], [["=1+1", ESTIMATE]]))
    assert list(csv.reader(text.splitlines())) == [
        ["Policy", "'@a", "'@a (low)", "'@a (high)"],
        ["'=1+1", str(1 / 3), "0.25", "0.5"],
    ]


def test_latex_escapes_commands():
    assert escape_latex("\\x{$a_b$}%\n") == r"\textbackslash{}x\{\$a\_b\$\}\% "


def test_csv_keeps_a_name_that_is_a_number():
    assert format_table_csv(Table("t", "", ["Policy"], [["-007"]])).split() == ["Policy", "-007"]


def test_a_tables_svg_keeps_text_inside_one_column():
    name = "<b>&$x$\0" + "W" * 40
    svg = ElementTree.fromstring(draw_table(Table("t", "", ["A", "B"], [[name, ESTIMATE]]))["svg"])
    texts = [element.text for element in svg.iterfind("{*}text")]
    assert svg.get("width") == "237.6pt"
    assert "".join(texts).replace(" ", "") == "AB<b>&$x$" + "W" * 40 + "33.3%[25.0,50.0]"
    # A W is about 7 points wide, and its column 166.
    assert 20 <= max(text.count("W") for text in texts) <= 23


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="no pdftotext on the path")
def test_a_tables_pdf_has_every_row_as_text():
    names = [f"(λ\\é{index})" for index in range(250)]
    table = Table("t", "", ["A", "B"], [[name, "x"] for name in names])
    Path("t.pdf").write_bytes(draw_table(table)["pdf"])
    output = subprocess.run(["pdftotext", "-raw", "t.pdf", "-"], capture_output=True, check=True)
    assert (output.stdout.decode().split()[2::2], output.stderr) == (names, b"")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on the path")
def test_a_wide_table_compiles_within_one_column():
    header = ["Policy", LATEX_INJECTION, *["runs/a_long_name/trial_0"] * 6]
    table = Table("t", LATEX_INJECTION, header, [[LATEX_INJECTION, *[ESTIMATE] * 7]])
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}"
    Path("t.tex").write_text(f"{preamble}\n{format_table_latex(table)}\\end{{document}}")
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "t.tex"])
    assert b"Overfull" not in log


@pytest.mark.parametrize(
    "env",
    [
        "Battle",
        "StagHunt",
        "Pursuit",
        "Coins",
        "Harvest",
        "Territory",
        "Chemistry",
        "GiftRefinements",
        "OfficeWorld",
    ],
)
def test_every_label_has_a_definition(env):
    (labels,) = list_names("labels", env=f"combatrl/{env}-v0")["labels"].values()
    atoms = [label.replace("{p}", "player_1") for label in labels]
    assert [atom for atom in atoms if not describe_label(atom, ["player_0", "player_1"])] == []
