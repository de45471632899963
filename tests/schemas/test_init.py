"""`combatrl init`, and the files that describe the project."""

import os
import re
import runpy
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import yaml

import combatrl
from combatrl.api.project import TEMPLATES_DIRECTORY
from combatrl.arena.plugin_labels import PLUGIN_LABELS
from combatrl.envs.config.base import PLUGIN_POLICIES

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("template", sorted(os.listdir(TEMPLATES_DIRECTORY)))
def test_a_project_loads_and_names_its_schemas(template, run, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    files = run("init", "new project", "--template", template.upper(), "--json").json["files"]
    assert set(files) == {str(path) for path in Path().rglob("*") if path.is_file()}
    monkeypatch.chdir("new project")
    for kind in ("env", "experiment", "sweep"):
        first_line = Path(f"{kind}.yaml").read_text().splitlines()[0]
        schema_path = Path(first_line.removeprefix("# yaml-language-server: $schema="))
        assert f'"title": "CombatRL {kind} file"' in schema_path.read_text()
    for name in re.findall(r"[\w-]+\.(?:yaml|py)", Path("README.md").read_text()):
        assert Path(name).exists()
    for command, file in (("train", "experiment.yaml"), ("sweep", "sweep.yaml")):
        completed = run(command, file, "--dry-run")
        assert (completed.code, "warning" in completed.err) == (0, False), completed.err


def test_the_combat_templates_bot_attacks(run, monkeypatch):
    monkeypatch.setitem(PLUGIN_POLICIES, "combat", {})
    runpy.run_path(TEMPLATES_DIRECTORY / "combat/plugin.py")
    result = run("evaluate", "charger", "--episodes", 4, "--json").json
    assert result["reward_components"]["damage_dealt"] > 0.3


def test_the_formula_templates_label_holds_in_its_room(monkeypatch):
    monkeypatch.setitem(PLUGIN_LABELS, "office_world", {})
    kitchen = runpy.run_path(TEMPLATES_DIRECTORY / "formula/plugin.py")["kitchen"]
    state = {"x": np.array([[10], [10], [1]]), "y": np.array([[7], [1], [7]])}
    assert kitchen(state).tolist() == [True, False, False]


def test_other_files_in_the_directory_are_kept():
    Path("notes.txt").write_text("mine")
    assert "cd " not in repr(combatrl.create_project())
    assert Path("notes.txt").read_text() == "mine"
    assert Path("schemas/env.schema.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "already has sweep.yaml, so nothing was written"),
        (["sweep.yaml"], "must be a directory"),
        (["project", "--template", "fomula"], "Did you mean 'formula'?"),
    ],
)
def test_a_refusal_writes_nothing(run, arguments, message):
    Path("sweep.yaml").write_text("mine")
    completed = run("init", *arguments)
    assert (completed.code, message in completed.err) == (2, True), completed.err
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_the_citation_has_the_packages_version_and_license():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert (citation["version"], citation["license"]) == (project["version"], project["license"])
