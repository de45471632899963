import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from combatrl import InputError, load_policy


@pytest.fixture
def policy_directory(stored_run):
    shutil.copytree(stored_run, "moved")
    return Path("moved/policies/default_policy")


def test_a_run_stored_in_format_1_still_wins(policy_directory):
    from combatrl.evaluation.policy_selection import assign_evaluated_policy
    from combatrl.evaluation.summary import evaluate_assignment

    evaluated = assign_evaluated_policy("moved", None, None, {}, None)
    assert (
        evaluate_assignment(evaluated.config, evaluated.assignment, np.arange(200))[
            "win_alive_rate"
        ]
        > 0.95
    )


def test_one_observation_gives_an_int_and_many_keep_their_shape(policy_directory):
    policy = load_policy(policy_directory)
    assert isinstance(policy.act([0.5] * 49), int)
    assert (
        policy.act(np.zeros((3, 2, 49)), np.tile(np.eye(10)[7], (3, 2, 1))).tolist() == [[7, 7]] * 3
    )


@pytest.mark.parametrize(
    ("observation", "mask", "message"),
    [
        ([0] * 48, None, "49 features"),
        ([np.nan] * 49, None, "NaN"),
        ([0] * 49, [1], "shape"),
        ([0] * 49, [0] * 10, "no action"),
    ],
)
def test_invalid_observations_and_masks_are_rejected(policy_directory, observation, mask, message):
    with pytest.raises(InputError, match=message):
        load_policy(policy_directory).act(observation, mask)


def edit_metadata(policy_directory, **overrides):
    path = policy_directory / "policy.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda f: (f / "weights.safetensors").write_bytes(b"12345"),
            "weights.safetensors: missing or damaged",
        ),
        (lambda f: (f / "weights.safetensors").unlink(), "weights.safetensors: missing or damaged"),
        (lambda f: (f / "policy.json").write_text("{"), "policy.json: not valid JSON"),
        (lambda f: edit_metadata(f, format_version=9), "policy.json: format_version is 9"),
        (
            lambda f: edit_metadata(f, architecture={"fcnet_hiddens": [8]}),
            "weights.safetensors: .* does not fit",
        ),
        (shutil.rmtree, "moved: not a run directory"),
    ],
)
def test_a_corrupt_run_is_rejected_with_the_file_name(policy_directory, corrupt, message):
    corrupt(policy_directory)
    with pytest.raises(InputError, match=message):
        load_policy("moved")
