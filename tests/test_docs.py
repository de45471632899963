"""Runs the examples of the README and the manual on small budgets, and checks their links."""

import glob
import json
import os
import re
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest

import combatrl
from combatrl.arena.plugin_labels import PLUGIN_LABELS
from combatrl.cli.options import NOT_MET
from combatrl.envs.config.base import PLUGIN_POLICIES
from combatrl.envs.config.objective_config import PLUGIN_REWARDS
from combatrl.envs.registry import ENV_CONFIGS
from combatrl.policies.plugin_registry import PLUGIN_LOSSES, PLUGIN_NETWORKS
from combatrl.storage import plugins
from combatrl.validation.paths import find_file
from docs._generators.notebook import convert_to_notebook
from docs._generators.pages import generate_pages

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
STEPS = "stop.num_env_steps_sampled_lifetime"
# Long enough for some episodes of combat to end, which `plot` needs.
TABULAR_BUDGET = {STEPS: 2048, "config.train_batch_size_per_learner": 2048}
BATCHED_BUDGET = TABULAR_BUDGET | {
    "config.num_envs_per_env_runner": 8,
    "config.minibatch_size": 2048,
    "config.min_sample_timesteps_per_iteration": 0,
}
BUILTIN_BUDGET = {
    "stop.training_iteration": 1,
    "config.train_batch_size": 128,
    "config.min_time_s_per_iteration": 0,
}
SWEEP_BUDGET = BATCHED_BUDGET | {"sweep": {"seeds": 1, "rounds": 1, "finalists": 0, "episodes": 5}}
#: The flags that are added to a command that contains the key.
EXTRA_FLAGS = {
    "--ray-address": ["--dry-run"],
    "--num-samples": ["--num-samples", 2],
    "all_teams.yaml": ["--set", "all_teams.size=1"],
}
EPISODE_FUNCTIONS = (
    "create_tiers",
    "evaluate_policies",
    "measure_exploitability",
    "run_balance_study",
    "run_tournament",
    "verify_policy",
)


def get_page_id(page):
    return str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/")


def get_training_budget(experiment, options):
    if options.get("resume"):
        return {STEPS: 4096}
    text = find_file(experiment).read_text() if isinstance(experiment, str) else str(experiment)
    if "TabularQ" in text:
        return TABULAR_BUDGET
    return BATCHED_BUDGET if "Batched" in text else BUILTIN_BUDGET


@pytest.fixture
def _reduce_budgets(monkeypatch):
    """Patch the public functions, which both the commands and the Python blocks call."""

    def limit_training(function, get_budget):
        def train(experiment, overrides=None, **options):
            budget = {} if options.get("dry_run") else get_budget(experiment, options)
            return function(experiment, overrides=(overrides or {}) | budget, **options)

        monkeypatch.setattr(combatrl, function.__name__, train)

    def limit_episodes(function):
        def play(*arguments, **options):
            limits = {"episodes": 4} | ({"steps": 50} if options.get("steps") else {})
            if function.__name__ == "verify_policy":
                limits["deviation_steps"] = 2048
            return function(*arguments, **options | limits)

        monkeypatch.setattr(combatrl, function.__name__, play)

    limit_training(combatrl.run_experiment, get_training_budget)
    limit_training(combatrl.run_sweep, lambda *_: SWEEP_BUDGET)
    for name in EPISODE_FUNCTIONS:
        limit_episodes(getattr(combatrl, name))


@pytest.fixture
def _unload_plugins(monkeypatch):
    monkeypatch.setattr(plugins, "_loaded", {})
    monkeypatch.setattr(sys, "path", [*sys.path])
    with ExitStack() as stack:
        for registry in (ENV_CONFIGS, PLUGIN_LOSSES, PLUGIN_NETWORKS):
            stack.enter_context(mock.patch.dict(registry))
        for registry in (PLUGIN_LABELS, PLUGIN_POLICIES, PLUGIN_REWARDS):
            stack.callback(registry.clear)
        yield
    # Restoring all of `os.environ` would discard Ray's token, which this process has cached.
    os.environ.pop(plugins.PLUGINS_VARIABLE, None)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(os.getcwd()):
            del sys.modules[name]


def parse_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        program, *words = shlex.split(line, comments=True)
        if program in ("combatrl", "rllib"):
            arguments = [max(glob.glob(word), default=word) for word in words]
            yield arguments + [flag for word in words for flag in EXTRA_FLAGS.get(word, ())]


@pytest.mark.usefixtures("sequential_trials", "_reduce_budgets", "_unload_plugins")
@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_page_runs_in_an_empty_directory(page, request, run):
    """A block whose first line is a comment with a file name is saved as that file."""
    if page.stem == "cluster":
        request.getfixturevalue("ray_session")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.S):
        if file_name := re.match(r"# (\S+\.(?:py|yaml))\n", block):
            Path(file_name[1]).write_text(block)
        elif language == "python":
            exec(block, {})
        elif language == "sh":
            for arguments in parse_commands(block):
                completed = run(*arguments)
                assert completed.code in (0, NOT_MET), f"{shlex.join(arguments)}\n{completed.err}"


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=get_page_id
)
def test_links_resolve_on_a_git_host(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            text = re.sub(r"```.*?```", "", target.read_text(), flags=re.S)
            headings = re.findall(r"^#+ (.*)", text, re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_generated_pages_are_current():
    stale_paths = [path for path, text in generate_pages().items() if path.read_text() != text]
    assert not stale_paths, "Run `make docs`, and commit the result."


def test_notebook_runs_commands_writes_files_and_omits_outputs():
    page = (
        "Train:\n\n```yaml\n# a.yaml\nkey: 1\n```\n\n```sh\nfirst \\\n  --flag\nsecond\n```\n\n"
        "```text\noutput\n```\n\nThen:\n\n```python\nprint(1)\n```\n"
    )
    cells = json.loads(convert_to_notebook(page))["cells"]
    assert [(cell["cell_type"], "".join(cell["source"])) for cell in cells] == [
        ("markdown", "Train:"),
        ("code", "%%writefile a.yaml\nkey: 1"),
        ("code", "!first \\\n  --flag\n!second"),
        ("markdown", "Then:"),
        ("code", "print(1)"),
    ]
