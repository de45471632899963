"""The kinds of run, policy and replay that release 0.3.0 added, with the outputs that it gave."""

import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import combatrl
from combatrl.envs.registry import load_env_config
from combatrl.policies.files import load_policies
from combatrl.policies.plugin_registry import PLUGIN_NETWORKS
from combatrl.replays.loading import open_replay
from combatrl.storage import plugins

RUNS = (
    *("qmix", "tabular", "continuous", "gru", "shielded", "reward_machine", "mirrored"),
    *("deep_sets", "entity_attention", "plugin_network"),
)
SAVED_POLICIES = (
    *("tiers/tier_1", "tiers/tier_2", "attackers/team0_weights", "attackers/team1_weights"),
    "mirrored/snapshots/step_000000000256",
)
REPLAYS = ("replays/battle", "replays/video", "replays/game")
STEPS = "num_env_steps_sampled_lifetime"


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    with tarfile.open(Path(__file__).parent / "stored/runs_of_0.3.0.tar.xz") as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture
def expected(samples, name, monkeypatch):
    """Copy the sample `name` to the working directory, and yield its recorded outputs."""
    root = Path(name).parts[0]
    shutil.copytree(samples / root, root)
    monkeypatch.setattr(plugins, "_loaded", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    if name == "plugin_network":
        combatrl.load_plugin(samples / "stored_plugin.py")
    yield json.loads((samples / "expected.json").read_text())[name]
    PLUGIN_NETWORKS.pop("stored_encoder", None)
    sys.modules.pop("stored_plugin", None)
    os.environ.pop(plugins.PLUGINS_VARIABLE, None)


def describe_policy(name):
    """Return the outputs of each policy on its env's first steps, and an evaluation's return."""
    outputs = []
    for policy in load_policies(name).values():
        batch = load_env_config(policy.metadata.env, policy.metadata.env_config).create_arena(2, 0)
        batch.reset()
        memory = policy.new_memory(2)
        team = [0, 1] if policy.metadata.side_mirror and not policy.metadata.entity_layout else None
        for _ in range(3):
            observations, masks = batch.observations[:, 0], batch.masks[:, 0]
            if policy.metadata.action_space:
                outputs += policy.act(observations).ravel().tolist()
            else:
                outputs += (
                    policy.probabilities(observations, masks, memory, team=team).ravel().tolist()
                )
            batch.step(np.zeros_like(batch.actions))
        batch.close()
    return [*outputs, combatrl.evaluate_policies(name, episodes=2, progress=False)["mean_return"]]


def describe_replay(name):
    replay = open_replay(Path(name))
    decisions = [
        {agent_id: decision.model_dump(mode="json") for agent_id, decision in frame.items()}
        for frame in replay.read_decisions()
    ]
    rewards = [frame.rewards for frame in replay.read_agent_frames()]
    (image,) = replay.render_frames(range(1))
    return [replay.ending, replay.times, decisions, rewards, list(image.shape)]


@pytest.mark.parametrize("name", RUNS + SAVED_POLICIES)
def test_a_policy_gives_its_recorded_outputs(name, expected):
    assert describe_policy(name) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.usefixtures("expected")
def test_a_run_resumes_from_its_checkpoint(name):
    log = Path(name, "trial_0/result.json")
    stored_rows, overrides = log.read_text(), {f"stop.{STEPS}": 768}
    run = combatrl.run_experiment(output_directory=name, resume=True, overrides=overrides)
    assert run.metrics[STEPS].tolist() == [256, 512, 768]
    assert log.read_text().startswith(stored_rows)
    assert {policy.metadata.env_steps for policy in load_policies(name).values()} == {768}


@pytest.mark.parametrize("name", REPLAYS)
def test_a_replay_has_its_recorded_content(name, expected):
    assert describe_replay(name) == expected
    assert Path(combatrl.render_replay(name)["file"]).exists()


@pytest.mark.parametrize(
    ("name", "file_name", "key", "load"),
    [
        ("tabular", "run.json", "format_version", combatrl.load_run),
        ("tiers/tier_1", "policy.json", "format_version", combatrl.load_policy),
        ("replays/battle", "metadata.json", "replay_schema_version", combatrl.render_replay),
        ("replays/video", "metadata.json", "format_version", combatrl.render_replay),
        ("replays/game", "metadata.json", "format_version", combatrl.render_replay),
    ],
)
@pytest.mark.usefixtures("expected")
def test_an_unknown_version_is_refused(name, file_name, key, load):
    path = Path(name, file_name)
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: 2}))
    with pytest.raises(combatrl.InputError, match=f"{key} is 2. This release reads"):
        load(name)
