"""The wheel, used from outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
STEPS = "stop.num_env_steps_sampled_lifetime"
SMALL = f"--set {STEPS}=4096 --set config.min_sample_timesteps_per_iteration=0"
COMMANDS = [
    "init project --template own-env",
    f"train algorithms/stag_hunt.yaml {SMALL} --out hunt",
    "evaluate hunt --episodes 20 --report report",
    f"sweep tune/stag_hunt.yaml {SMALL} --set 'sweep={{seeds: 1, rounds: 1, finalists: 0}}'",
]
# One Ray serves all, and its workers must find the plugin by themselves.
PROGRAM = """
import json, shlex, sys
import combatrl
from combatrl.cli import main
assert "site" in combatrl.__file__.split("/")
combatrl.load_plugin("plugin.py")
combatrl.start_ray(num_cpus=1, object_store_memory=100 << 20)
for command in json.loads(sys.argv[1]):
    try:
        main(shlex.split(command))
    except SystemExit as stop:
        assert not stop.code, command
"""


def test_the_wheel_trains_sweeps_and_reports_on_shipped_files_and_a_plugin():
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", ROOT], check=True)
    (wheel,) = Path().glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", "site", wheel], check=True)
    assert Path("site/combatrl/py.typed").exists()
    assert any(Path("site").glob("*.dist-info/licenses/LICENSE"))
    # The cache's keys do not depend on the directory, so this copy need not compile again.
    assert not any(Path("site").rglob("*.nbc"))
    for file in ROOT.glob("combatrl/**/*.nbc"):
        (directory := "site" / file.parent.relative_to(ROOT)).mkdir(exist_ok=True)
        shutil.copy(file, directory)

    guide = (ROOT / "docs/how-to/own-game.md").read_text()
    for name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", guide, re.S):
        Path(name).write_text(content)
    # The guide's last command is of combat, which this copy would have to compile.
    commands = [*COMMANDS, *re.findall(r"^combatrl (.*bridge.*)", guide, re.M)]
    environment = os.environ | {"PYTHONPATH": os.path.abspath("site")}
    subprocess.run(
        [sys.executable, "-c", PROGRAM, json.dumps(commands)], env=environment, check=True
    )

    assert Path("project/my_env.py").exists()
    assert "<canvas" in Path("report/report.html").read_text()
    assert any(Path("runs").glob("stag_hunt-*/best.yaml"))
    bridge = json.loads(Path("reports/bridge/evaluation_result.json").read_text())
    assert bridge["satisfied_rate"] > 0.9
    assert bridge["reward_components"]["progress"] > 0.18
