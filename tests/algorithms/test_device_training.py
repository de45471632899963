"""Training with `device: cuda`: on a GPU if there is one, and otherwise on an emulated one."""

import os
import threading
from contextlib import nullcontext
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ray.tune.utils import flatten_dict
from torch.utils._python_dispatch import TorchDispatchMode

import combatrl
from combatrl.algorithms import BatchedPPO, BatchedPPOConfig, BatchedPQNConfig
from combatrl.algorithms.core import rollout_buffer
from combatrl.algorithms.core.collector import Collector
from combatrl.algorithms.core.device_collector import DeviceCollector
from combatrl.algorithms.ppo.algorithm import BatchedPPOLearner
from combatrl.jit import graphs
from combatrl.jit.batch import BatchKernel
from combatrl.jit.devices import to_numpy
from combatrl.jit.testing import emulate_cuda
from combatrl.policies.threads import limit_torch_threads
from combatrl.ray_support.algorithm_internals import get_local_learner
from combatrl.validation.errors import InputError, SettingWarning

HAS_GPU = torch.cuda.is_available()
TEAMS = "combatrl/CombatTeams-v0"
SHORT_EPISODES = {"decision_interval_ticks": 120}
SHARED = SHORT_EPISODES | {"seats": {"*": "learner:player"}}
CASES = {
    "exploring_starts": {"env_config": SHORT_EPISODES, "exploring_starts": 0.5},
    "several_policies": {
        "env": TEAMS,
        "env_config": SHORT_EPISODES | {"seats": {"*tank*": "learner:a", "*ranged*": "learner:b"}},
        "centralised_critic": True,
    },
    "lstm_self_play": {
        "env": TEAMS,
        "env_config": SHARED,
        "model_config": {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 5},
        "self_play": {"bots": ["kiter"], "snapshot_every": 192, "max_snapshots": 2},
    },
    "mirrored_self_play": {
        "env": TEAMS,
        "env_config": SHARED,
        "model_config": {"mirror_sides": True},
        "centralised_critic": True,
        "self_play": {"bots": ["kiter"], "snapshot_every": 192, "max_snapshots": 2},
    },
    "exploiter": {
        "env": TEAMS,
        "env_config": SHARED,
        "self_play": {
            "snapshot_every": 192,
            "max_snapshots": 2,
            "exploiter_share": 0.8,
            "exploiter_damage": 3,
        },
    },
    "deep_sets_curriculum": {
        "env": TEAMS,
        "env_config": SHARED,
        "model_config": {"network": "deep_sets", "entity_hiddens": [8]},
        "curriculum": [
            {"until": {"steps": 192}},
            {"env_config": {"simulation_config_path": "mvp_3v3_elimination.yaml"}},
        ],
    },
    "muon": {"use_muon": True},
    "pursuit": {"env": "combatrl/Pursuit-v0", "env_config": {"max_steps": 5}},
    "qmix_gru_self_play": {
        "config_class": BatchedPQNConfig,
        "env": TEAMS,
        "env_config": SHARED,
        "mixer": "qmix",
        "epsilon": [[0, 1], [600, 0]],
        "model_config": {"network": "gru", "lstm_cell_size": 8, "max_seq_len": 5},
        "self_play": {"bots": ["kiter"], "snapshot_every": 192, "max_snapshots": 2},
    },
    "counterfactual": {
        "config_class": BatchedPQNConfig,
        "env": "combatrl/OfficeWorld-v0",
        "env_config": {"objective": "(!plant U a) & F plant", "max_steps": 9, "shield": True},
        "counterfactual": True,
    },
    "curriculum": {
        "env_config": SHORT_EPISODES,
        "curriculum": [{"until": {"steps": 192}}, {"env_config": {"decision_interval_ticks": 300}}],
    },
}


SETTINGS = {
    "env_config": SHORT_EPISODES,
    "num_envs_per_env_runner": 16,
    "train_batch_size_per_learner": 192,
    "minibatch_size": 100,
    "precision": "float32",
    "lr": [[0, 1e-3], [1000, 0]],
    "seed": 0,
}


def build_algorithm(device, config_class=BatchedPPOConfig, **settings):
    if config_class is BatchedPPOConfig:
        settings.setdefault("entropy_coeff", [[0, 0.1], [1000, 0]])
    return config_class.from_dict(SETTINGS | settings | {"device": device}).build_algo()


def get_weights(algorithm):
    modules = algorithm.env_runner.module.values()
    return torch.cat([tensor.flatten() for module in modules for tensor in module.parameters()])


class RecordedGraph(TorchDispatchMode):
    """Replays the recorded operations on the recorded tensors, as a CUDA graph does.

    It fails on an operation that a capture forbids: one that reads or writes host memory.
    """

    FORBIDDEN = ("_local_scalar_dense", "nonzero", "lift_fresh", "masked_select", "is_nonzero")

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        assert name not in self.FORBIDDEN, f"{name} synchronises with the host"
        if name.startswith("index") and isinstance(args[1], list):
            assert all(index is None or index.dtype != torch.bool for index in args[1]), name
        result = function(*args, **kwargs or {})
        if not function.is_view and not name.startswith(("empty", "new_empty", "_unsafe_view")):
            # Without autograd's references, which would keep it from reusing the tensors.
            self.calls.append(lambda: self.replay_operation(function, args, kwargs or {}, result))
        return result

    @staticmethod
    @torch.no_grad()
    def replay_operation(function, args, kwargs, targets):
        results = function(*args, **kwargs)
        if isinstance(targets, torch.Tensor):
            targets, results = [targets], [results]
        for target, result in zip(targets, results, strict=True):
            if target is not result:
                target.data.copy_(result)


@pytest.fixture
def cuda():
    with limit_torch_threads(), nullcontext() if HAS_GPU else emulate_cuda():
        yield


@pytest.fixture
def replays(cuda, monkeypatch):
    """The list of replayed graphs. Without a GPU, they are `RecordedGraph`s."""
    recording, replayed, prepare_launch = [], [], BatchKernel.prepare_launch

    def prepare_recorded_launch(*arguments):
        def launch():
            call()
            for graph in recording:
                graph.calls.append(call)

        call = prepare_launch(*arguments)
        return launch

    class RecordingStream(dict):
        def run(self, key, function):
            if key in self:
                replayed.append(self[key][0])
                for call in self[key][0].calls:
                    call()
            else:
                with RecordedGraph() as graph:
                    recording.append(graph)
                    self[key] = graph, function()
                    recording.clear()
            return self[key][1]

    if HAS_GPU:
        replay = torch.cuda.CUDAGraph.replay
        monkeypatch.setattr(
            torch.cuda.CUDAGraph, "replay", lambda graph: (replayed.append(graph), replay(graph))
        )
    else:
        monkeypatch.setattr(BatchKernel, "prepare_launch", prepare_recorded_launch)
        monkeypatch.setattr(graphs, "GraphStream", RecordingStream)
    yield replayed
    monkeypatch.undo()


@pytest.fixture
def shared_random_numbers(monkeypatch):
    """The CPU path gets the uniforms of the device's rollouts, and both shuffle with NumPy."""
    uniforms, collect_on_device = [], DeviceCollector.collect_rollout
    collect_on_cpu = Collector.collect_rollout

    def store_uniforms(collector, *arguments):
        result = collect_on_device(collector, *arguments)
        uniforms.append(to_numpy(collector._uniforms).copy())
        return result

    def reuse_uniforms(collector, num_steps, rng):
        stored = SimpleNamespace(random=lambda shape: uniforms.pop(0))
        return collect_on_cpu(collector, num_steps, stored if uniforms else rng)

    def split_with_numpy(values, count, rng):
        return [values[part] for part in np.array_split(rng.permutation(len(values)), count)]

    monkeypatch.setattr(DeviceCollector, "collect_rollout", store_uniforms)
    monkeypatch.setattr(Collector, "collect_rollout", reuse_uniforms)
    monkeypatch.setattr(rollout_buffer, "_split_randomly", split_with_numpy)


def assert_equal_training(settings, iteration_count):
    """Compare the metrics and weights of both devices after each iteration."""
    algorithms = [build_algorithm(device, **settings) for device in ("cuda", "cpu")]
    for _ in range(iteration_count):
        actual, expected = (
            {
                key: value
                for key, value in flatten_dict(algorithm.train()).items()
                if key.startswith(("env_runners", "learners", "self_play", "curriculum"))
                and "throughput" not in key
            }
            for algorithm in algorithms
        )
        assert actual == pytest.approx(expected, rel=2e-3, abs=1e-4, nan_ok=True)
        torch.testing.assert_close(*map(get_weights, algorithms), atol=5e-5, rtol=0)
    return algorithms[0]


@pytest.mark.parametrize("case", CASES)
def test_replayed_graphs_train_as_the_cpu_does(case, replays, shared_random_numbers):
    algorithm = assert_equal_training(CASES[case], 4)
    assert algorithm.env_runner.samples_on_device
    assert len(set(replays)) >= 2, "a rollout and an epoch must both have been replayed"


def test_a_cpu_only_game_learns_on_the_device(replays, shared_random_numbers):
    env_config = {"observation": "rgb", "max_cycles": 9, "seats": {"*": "learner:player"}}
    env_config["map"] = ["#####", "#CCC#", "#P.P#", "#CCC#", "#####"]
    with pytest.warns(SettingWarning, match="the env steps on the CPU, because"):
        assert_equal_training({"env": "combatrl/Coins-v0", "env_config": env_config}, 2)
    assert replays


def test_a_subclass_with_its_own_loss_trains_as_on_the_cpu(cuda, shared_random_numbers):
    class Learner(BatchedPPOLearner):
        def compute_minibatch_loss(self, module, minibatch, outputs, targets):
            loss, metrics = super().compute_minibatch_loss(module, minibatch, outputs, targets)
            extra_loss = outputs.logits[:, 3].mean()
            return loss + extra_loss, metrics | {"extra_loss": extra_loss.item()}

    assert_equal_training({"_learner_class": Learner}, 2)


@pytest.mark.parametrize(
    "operation",
    [torch.Tensor.item, torch.nonzero, lambda x: x[x > 0], lambda x: x + torch.tensor([1])],
)
def test_the_recorded_graph_detects_synchronisation(operation):
    tensor = torch.ones(1)
    with pytest.raises(AssertionError), RecordedGraph():
        operation(tensor)


def test_the_training_kernels_compile_to_ptx():
    with emulate_cuda() as launches:
        build_algorithm("cuda").train()
    modules = ("combatrl.algorithms", "combatrl.policies")
    selected = [each for each in launches if each.kernel.function.__module__.startswith(modules)]
    assert len({launch.kernel for launch in selected}) == 9
    for launch in selected:
        parameters = launch.compile_to_ptx().split(".entry ")[1].split(")")[0]
        assert parameters.count(".param") == launch.parameter_count


def test_the_q_learning_kernels_compile_to_ptx():
    with emulate_cuda() as launches:
        build_algorithm("cuda", **CASES["qmix_gru_self_play"]).train()
    selected = {
        name: launch
        for launch in launches
        if (name := launch.kernel.function.__name__) in ("compute_group", "_compute_greedy_value")
    }
    assert len(selected) == 2
    assert all(".entry " in launch.compile_to_ptx() for launch in selected.values())


def test_a_policy_learns_to_win(cuda):
    sizes = {"num_envs_per_env_runner": 128, "train_batch_size_per_learner": 4096}
    settings = {"minibatch_size": 512, "num_epochs": 1, "lr": 3e-3, "entropy_coeff": 0.01}
    settings |= {"gamma": 0.96, "precision": "auto", "env_config": {"decision_interval_ticks": 12}}
    algorithm = build_algorithm("cuda", **sizes, **settings)
    win_rates = (algorithm.train()["env_runners"]["win_rate"] for _ in range(100))
    assert np.nanmax(list(islice(win_rates, 8))) < 0.1
    assert any(rate > 0.9 for rate in win_rates)


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_checkpoint_moves_to_the_other_device(devices, cuda, tmp_path):
    source, target = (build_algorithm(device, lr=1e-3) for device in devices)
    source.train()
    target.train()
    target.restore_from_path(source.save_to_path(tmp_path))
    assert torch.equal(get_weights(source), get_weights(target))
    expected, actual = (
        get_local_learner(algorithm.learner_group).get_optimizer("default_policy").state_dict()
        for algorithm in (source, target)
    )
    torch.testing.assert_close(
        actual["state"], expected["state"], atol=0, rtol=0, check_device=False
    )
    assert target.train()["num_env_steps_sampled_lifetime"] == 384
    assert not torch.equal(get_weights(source), get_weights(target))


def test_without_a_gpu_cuda_is_refused_but_its_checkpoint_opens(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="device: cuda requires an NVIDIA GPU"):
        build_algorithm("cuda")
    with emulate_cuda():
        source = build_algorithm("cuda")
        source.train()
        path = source.save_to_path(tmp_path)
    with pytest.warns(SettingWarning, match="Without a GPU, it runs on the CPU"):
        restored = BatchedPPO.from_checkpoint(path)
    assert torch.equal(get_weights(source), get_weights(restored))


def test_a_nan_stops_the_run(cuda):
    algorithm = build_algorithm("cuda", lr=1e30, grad_clip=None)
    with pytest.raises(FloatingPointError, match="gradient of 'default_policy' became NaN"):
        algorithm.train()


@pytest.mark.parametrize("key", ["num_env_runners", "num_learners", "num_gpus_per_learner"])
def test_remote_workers_are_refused(key, cuda):
    with pytest.raises(InputError, match=f"{key}: must be 0 with `device: cuda`"):
        build_algorithm("cuda", **{key: 1})


@pytest.fixture
def experiment(cuda):
    stop = {"num_env_steps_sampled_lifetime": 576}
    config = SETTINGS | {"device": "cuda"}
    return {"run": "BatchedPPO", "env": "combatrl/Combat-v0", "stop": stop, "config": config}


def test_trials_share_the_gpu_in_one_process_and_equal_separate_runs(experiment, tmp_path):
    options = {"ray": combatrl.RayOptions(num_cpus=1, num_gpus=1), "progress": False}
    options |= {"storage_path": tmp_path}
    run = combatrl.run_experiment(experiment | {"num_samples": 2}, **options)
    metrics = run.metrics
    assert set(metrics["pid"]) == {os.getpid()}
    separate_run = combatrl.run_experiment(experiment, seed=1, **options)
    loss = "learners/default_policy/total_loss"
    assert metrics[loss][3:].tolist() == separate_run.metrics[loss].tolist()

    resumed = combatrl.run_experiment(
        output_directory=separate_run.path,
        resume=True,
        overrides={"config.device": "cpu", "stop.num_env_steps_sampled_lifetime": 768},
        progress=False,
    )
    assert resumed.metrics["training_iteration"].tolist() == [1, 2, 3, 4]


def test_a_sweep_trains_its_candidates_and_seeds_concurrently(experiment, tmp_path, monkeypatch):
    # Every trial and seed must be waiting for a graph before any can continue.
    barrier, run_graph = threading.Barrier(4, timeout=60), graphs.GraphStream.run

    def run_and_wait(*arguments):
        with graphs._release_host_lock():
            barrier.wait()
        return run_graph(*arguments)

    monkeypatch.setattr(graphs.GraphStream, "run", run_and_wait)
    sweep = {"seeds": 2, "episodes": 4, "finalists": 0, "space": {"gamma": [0.9, 0.99]}}
    result = combatrl.run_sweep(
        {"sweep": experiment | {"sweep": sweep}},
        output_directory=tmp_path / "sweep",
        ray=combatrl.RayOptions(num_cpus=1, num_gpus=1),
        progress=False,
    )
    assert result.to_dict()["best"]
    assert not barrier.broken


@pytest.mark.parametrize(
    "arguments", [("train", "algorithms/ppo_combat.yaml"), ("sweep", "tune/combat_rewards.yaml")]
)
def test_the_device_flag_requires_a_gpu(arguments, monkeypatch, run):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "device: cuda requires an NVIDIA GPU" in run(*arguments, "--device", "cuda")[-1]
