import gc
import inspect
import json
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from combatrl.cli import main
from combatrl.storage.plugins import PLUGINS_VARIABLE

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"
#: These start first, in this order.
FIRST_MODULES = (
    # These are slow, and mostly compile different kernels.
    *("test_docs", "test_rllib_training", "test_solver", "test_devices"),
    # These are slow too, but need few kernels, and so seldom compile what the others are compiling.
    *("test_rllib_command", "test_env_setup", "test_rllib_runs", "test_pages", "test_reports"),
    # By now, their subprocesses find the kernels in the cache.
    *("test_ray_start", "test_installed", "test_stored_runs", "test_sweeping"),
)
# Ray lowers its workers' priority, so a test would poll for them while other tests starve them.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
# Otherwise the idle threads of torch and NumPy busy-wait on cores that other workers need.
os.environ |= {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}
# Each RLlib connector calls `inspect.stack()`, which scans all of `sys.modules` for every frame
# whose file has no entry here. The outermost frames of an xdist worker belong to no module.
for _frame in inspect.stack():
    inspect.modulesbyfile.setdefault(_frame.filename, "no module")
# Imports and Numba's compiler allocate many objects, which the default of 2,000 rescans too often.
gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    """Last in the queue, a slow module would leave the other core idle."""
    ranks = {name: rank for rank, name in enumerate(FIRST_MODULES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))
    # Each full garbage collection would otherwise traverse all of torch and Ray.
    gc.freeze()


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def reference():
    """Episodes recorded with the systems whose rules we follow. They lie outside the project."""
    if not REFERENCE.is_dir():
        skip_or_fail(f"no recorded episodes at {REFERENCE}")
    return REFERENCE


@pytest.fixture(scope="session")
def chromium():
    return shutil.which("chromium") or skip_or_fail("no chromium on the path")


@pytest.fixture(autouse=True, scope="module")
def _restore_environment():
    """Loading a plugin sets a variable, from which every later subprocess would load it too."""
    yield
    os.environ.pop(PLUGINS_VARIABLE, None)


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def stored_run():
    """A trained single-agent run, in the first released format."""
    return Path(__file__).parent / "stored" / "run_format_1"


@pytest.fixture(scope="session")
def run_like(stored_run):
    """Writes the stored run again, as another seed of an experiment whose weights have `noise`."""
    import numpy as np
    import yaml
    from safetensors.numpy import load_file, save_file

    def write(directory, seed, noise=0.02):
        shutil.copytree(stored_run, directory := Path(directory))
        content = yaml.safe_load((directory / "experiment.yaml").read_text())
        next(iter(content.values()))["config"] |= {"seed": seed, "lr": noise}
        (directory / "experiment.yaml").write_text(yaml.dump(content))
        file, rng = (
            directory / "policies/default_policy/weights.safetensors",
            np.random.default_rng(seed),
        )
        weights = load_file(file)
        weights["layers.2.weight"] += rng.normal(0, noise, weights["layers.2.weight"].shape)
        save_file(weights, file)
        rows = (
            {"num_env_steps_sampled_lifetime": 1000 * n, "env_runners": {"win_alive_rate": n / 10}}
            for n in range(1, 6)
        )
        (directory / "trial_0").mkdir()
        (directory / "trial_0/result.json").write_text(
            "".join(json.dumps(row) + "\n" for row in rows)
        )
        return directory

    return write


@pytest.fixture(scope="session")
def load_experiment():
    """The settings of a file's only trial."""
    from combatrl.experiments.files import plan_trials, read_source

    return lambda file, changes=(): (
        plan_trials(read_source(file), dict(changes)).trials[0].experiment
    )


@pytest.fixture(scope="session")
def scenario_of():
    """Builds a scenario from `agent_id=(team, role, x, y)` and any other scenario keys."""

    def build(**keys):
        units = {key: keys.pop(key) for key in list(keys) if isinstance(keys[key], tuple)}
        teams = {}
        for agent_id, (team, role, x, y) in units.items():
            agent = {"agent_id": agent_id, "team_id": team, "role": role, "spawn_position": [x, y]}
            teams.setdefault(team, []).append(agent)
        return {
            "config_schema_version": "1.0",
            "scenario_id": "test",
            "tick_rate_hz": 20,
            "max_ticks": 1200,
            "arena_width": 100,
            "arena_height": 60,
            "win_condition": "elimination",
            "teams": [{"team_id": team, "agents": agents} for team, agents in teams.items()],
            "obstacles": [],
            **keys,
        }

    return build


@pytest.fixture(scope="session")
def env_of(scenario_of):
    """A reset env that controls the unit `me`. Other units are `(team, role, x, y, policy)`."""

    def build(scenario_keys=(), **keys):
        from combatrl.envs import CombatRLGymEnv

        units = {key: keys.pop(key) for key in list(keys) if isinstance(keys[key], tuple)}
        env = CombatRLGymEnv(
            scenario=scenario_of(
                **{k: unit[:4] for k, unit in units.items()}, **dict(scenario_keys)
            ),
            controlled_agent_id="me",
            scripted_policy_by_agent_id={k: unit[4] for k, unit in units.items() if k != "me"},
            **keys,
        )
        env.reset(seed=0)
        return env

    return build


@pytest.fixture(scope="module", autouse=True)
def _manage_ray():
    """RLlib's own algorithms must not call a plain `ray.init()`, and Ray ends with each module."""
    with ExitStack() as stack:
        if "ray.rllib" in sys.modules:
            from combatrl.ray_support.deferred_start import defer_ray_start

            stack.enter_context(defer_ray_start())
        yield
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        ray.shutdown()


@pytest.fixture
def ray_session():
    """For remote workers. Ray keeps running until the module's last test."""
    import ray

    import combatrl

    if ray.is_initialized() and ray.cluster_resources()["CPU"] != 4:
        ray.shutdown()
    # More than the machine may have: these tests are about what runs where, not how fast.
    combatrl.start_ray(num_cpus=4, object_store_memory=200 << 20)


@pytest.fixture
def sequential_trials(monkeypatch):
    """Run trials as on one CPU: in this process, unless they have remote workers."""
    from combatrl.ray_support import resources

    original = resources.can_run_in_process
    monkeypatch.setattr(resources, "can_run_in_process", lambda requests, _: original(requests, 1))


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def run(capsys):
    def command(*argv):
        with pytest.raises(SystemExit) as exit_info:
            main([str(word) for word in argv])
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return command


@pytest.fixture
def open_model():
    """Open an exported model, as a function from an env's observation and mask to its action."""
    import onnxruntime

    def open_session(model):
        session = onnxruntime.InferenceSession(model)

        def select_action(observation, mask=None):
            inputs = {}
            for port in session.get_inputs():
                root, *keys = port.name.split(".")
                value = observation
                for key in keys:
                    value = value[int(key) if key.isdecimal() else key]
                if root == "masks":
                    value = np.ones(port.shape[1]) if mask is None else mask
                inputs[port.name] = np.float32(value)[None]
            names = [port.name for port in session.get_outputs() if port.name != "probabilities"]
            outputs = [output[0] for output in session.run(names, inputs)]
            return outputs[0] if names == ["actions"] else dict(zip(names, outputs, strict=True))

        return select_action

    return open_session


@pytest.fixture
def create_external_policy():
    """Return a policy with random weights for an env id or factory, and save it in `directory`."""

    def create(env, directory=None, model_config=None, **env_config):
        import torch

        from combatrl.envs.registry import load_user_config
        from combatrl.policies.files import save_policy
        from combatrl.policies.networks.actor import ActorNetwork
        from combatrl.policies.networks.architecture import Architecture
        from combatrl.policies.policy import Policy, PolicyMetadata

        config = load_user_config(env, env_config)
        spaces = config.get_space_descriptions(config.all_agent_ids[0])
        architecture = Architecture.parse({"fcnet_hiddens": [8], **(model_config or {})})
        sizes = len(config.feature_names), len(config.action_names)
        torch.manual_seed(0)
        network = ActorNetwork(*sizes, architecture, config.image_shape, config.action_layout)
        for tensor in network.requires_grad_(False).parameters():
            tensor += 0.3 * torch.randn_like(tensor)
        metadata = PolicyMetadata(
            combatrl_version="0",
            name="default_policy",
            architecture=architecture,
            feature_names=list(config.feature_names),
            image_shape=config.image_shape,
            action_names=list(config.action_names),
            action_layout=config.action_layout,
            observation_space=spaces[0],
            action_space=spaces[1],
            env_steps=0,
            env=config.env_id,
            env_config=config.to_dict(),
        )
        policy = Policy(network, metadata)
        if directory:
            save_policy(policy, Path(directory))
        return policy

    return create
