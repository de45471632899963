"""Arenas on an emulated CUDA device. `benchmarks/gpu_check.py` repeats this on a real one."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import combatrl
from combatrl.arena.assignment import Player, PolicyAssignment, Pool
from combatrl.arena.builder import build_arena, find_cuda_incompatibility
from combatrl.arena.user_functions import FunctionActor
from combatrl.envs.registry import BATTLE, COMBAT, COMBAT_TEAMS, load_env_config
from combatrl.jit.devices import to_numpy
from combatrl.jit.graphs import use_tf32
from combatrl.jit.testing import emulate_cuda, find_fusable_instructions
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.networks.architecture import Architecture
from combatrl.validation.errors import InputError

BOTS = ["aggressive", "defensive", "kiter", "protector", "random", "profiled:kiter:balanced"]
CLOSE_COMBAT = {
    "simulation_config_path": "mvp_2v2_close_elimination.yaml",
    "seats": {"team0_tank_0": "learner", "*": BOTS},
    "spawn_randomization": {
        "max_offset_x": 3,
        "max_offset_y": 3,
        "scatter_probability": 0.3,
        "injury_probability": 0.5,
    },
}
#: Crowded maps, on which a short episode uses most rules. Each has a different kind of view.
GRIDWORLDS = [
    (
        "Coins",
        "CoinsProsocialConstraint",
        {"regrow_rate": 0.1, "min_map_size": 4, "max_map_size": 5, "observation": "planes"},
    ),
    ("Harvest", "CHSafeHarvestConstraint", {"map": ["PAPQ", "APAP", "PAPA"], "egocentric": True}),
    ("Territory", "TerritoryClaimConstraint", {"map": ["PRP", "RPL", "P?U"], "torus": True}),
    (
        "Chemistry",
        "ChemistryFoodConstraint",
        {"map": ["ABC+", "DE1.", "XYO1"], "fully_observable": True},
    ),
    (
        "GiftRefinements",
        "GiftConsumeConstraint",
        {"map": ["PTP", "TTT", "TPT"], "num_agents": 3, "regrow_rate": 0.5},
    ),
]
#: The env config, the number of envs and the number of steps, in which a few episodes end.
GAMES = {
    COMBAT_TEAMS: (
        CLOSE_COMBAT | {"objective": "WinAndProtect", "decision_interval_ticks": 20},
        2,
        47,
    ),
    BATTLE: (
        {
            "env_file": "battle_outpost.yaml",
            "scenario": {"max_ticks": 80},
            "seats": {"team0_unit_1": "learner", "team1_unit_0": BOTS, "*": "focus_fire"},
            "objective": "F {p}_in_zone",
        },
        2,
        21,
    ),
    "combatrl/StagHunt-v0": ({"objective": "SHHandshakeConstraint", "max_moves": 6}, 2, 14),
    "combatrl/OfficeWorld-v0": (
        {
            "objective": {"reward_machine": "office_world/patrol.rm"},
            "shaping": True,
            "max_steps": 9,
        },
        3,
        20,
    ),
    "combatrl/Pursuit-v0": ({"objective": "PEClassicConstraint", "max_steps": 15}, 3, 32),
    **{
        f"combatrl/{name}-v0": ({"objective": objective, "max_cycles": 30} | env_config, 2, 34)
        for name, objective, env_config in GRIDWORLDS
    },
}


@pytest.fixture(autouse=True)
def _use_one_torch_thread():
    """On a busy machine, waking torch's threads takes longer than these small operations."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def assert_equal_bits(expected_arrays, actual_arrays):
    for expected, actual in zip(expected_arrays, actual_arrays, strict=True):
        assert isinstance(actual, torch.Tensor)
        assert (expected.shape, expected.tobytes()) == (actual.shape, to_numpy(actual).tobytes())


def compare_steps(cpu, device, step_count):
    """Return the number of finished episodes."""
    assert_equal_bits(cpu.reset(), device.reset())
    rng, episode_count = np.random.default_rng(0), 0
    for _ in range(step_count):
        actions = rng.integers(cpu.masks.shape[-1], size=cpu.actions.shape)
        expected, actual = cpu.step(actions), device.step(torch.from_numpy(actions))
        assert_equal_bits(expected[:-1], actual[:-1])
        assert_equal_bits(expected.finished or (), actual.finished or ())
        episode_count += cpu.ended.sum()
    return episode_count


def make_batches(env_id, num_envs, env_config):
    return [
        combatrl.make_batch(env_id, num_envs, 5, device=device, **env_config)
        for device in ("cpu", "cuda")
    ]


def create_frozen_spec(actor, samples=False):
    """A learner on team 0 of 2v2, whose other agents are each `actor` or a bot."""
    config = load_env_config(COMBAT_TEAMS, CLOSE_COMBAT)
    base = config.build_assignment()
    learner_id, frozen = "team0_tank_0", Player("frozen", actor=actor, samples=samples)
    pools = [
        Pool.from_players(agent, players if agent == learner_id else [frozen, players[0]])
        for agent, players in base.candidates.items()
    ]
    return config.to_arena_spec(PolicyAssignment(base.all_agent_ids, pools))


def create_actor(**settings):
    torch.manual_seed(0)
    actor = ActorNetwork(49, 10, Architecture(**settings))
    torch.nn.init.normal_(actor.mlp.layers[-1].weight)
    return actor


@pytest.mark.parametrize("env_id", GAMES)
def test_simulated_episodes_equal_the_cpu_and_kernels_compile_to_ptx(env_id):
    env_config, num_envs, step_count = GAMES[env_id]
    with emulate_cuda(use_simulator=True) as launches:
        assert compare_steps(*make_batches(env_id, num_envs, env_config), step_count) >= num_envs
    assert len(launches) >= 4
    for launch in launches:
        ptx = launch.compile_to_ptx()
        assert not find_fusable_instructions(ptx)
        assert ptx.split(".entry ")[1].split(")")[0].count(".param") == launch.parameter_count


@pytest.mark.parametrize(
    ("settings", "samples"), [({}, False), ({}, True), ({"use_lstm": True}, True)]
)
def test_frozen_network_acts_as_on_the_cpu(settings, samples):
    spec = create_frozen_spec(create_actor(**settings), samples)
    with emulate_cuda() as launches:
        cpu, device = (build_arena(spec, 4, device=name) for name in ("cpu", "cuda"))
        compare_steps(cpu, device, 20)
        compare_steps(cpu, device, 20)  # The reset clears the hidden states.
    assert len(np.unique(cpu.game.actions[:, 1:])) > 1
    (launch,) = (item for item in launches if item.kernel.function.__name__ == "_select_actions")
    assert not find_fusable_instructions(launch.compile_to_ptx())


@pytest.mark.parametrize("samples", [False, True])
def test_cpu_repeats_the_decisions_that_rounding_could_change(monkeypatch, samples):
    actor = create_actor()
    torch.nn.init.zeros_(actor.mlp.layers[-1].weight)  # All actions tie.
    compute_weights, spec = ActorNetwork.compute_action_weights, create_frozen_spec(actor, samples)
    errors = 1 + 3e-5 * torch.arange(10)
    monkeypatch.setattr(
        ActorNetwork, "compute_action_weights", lambda *inputs: compute_weights(*inputs) * errors
    )
    with emulate_cuda():
        cpu, device = (build_arena(spec, 500, 0, device=name) for name in ("cpu", "cuda"))
        with pytest.raises(AssertionError):
            compare_steps(cpu, device, 30)
        cpu, device = (build_arena(spec, 500, 0, device=name) for name in ("cpu", "cuda"))
        device.frozen_policies.matches_cpu = True
        compare_steps(cpu, device, 30)


def test_frozen_network_never_uses_tf32():
    def get_precisions():
        return torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision

    actor, precisions, initial_precisions = create_actor(), [], get_precisions()
    actor.mlp.register_forward_hook(lambda *_: precisions.append(get_precisions()))
    with use_tf32(True):
        actor.compute_action_weights(torch.zeros(1, 49), torch.ones(1, 10), torch.zeros(1, 0))
        precisions.append(get_precisions())
    assert precisions == [("ieee", "ieee"), ("tf32", "tf32")]
    assert get_precisions() == initial_precisions


@pytest.mark.parametrize("mask", [np.ones(2, bool), torch.ones(2, dtype=bool)])
def test_masked_restart_moves_a_host_mask_to_the_device(monkeypatch, mask):
    launched_masks = []
    monkeypatch.setattr("combatrl.jit.devices.get_torch_device", lambda: torch.device("meta"))
    monkeypatch.setattr("combatrl.jit.batch.BatchKernel.prepare_launch", lambda *_: lambda: None)
    monkeypatch.setattr(
        "combatrl.arena.arena.start_episodes", lambda _, mask, *__: launched_masks.append(mask)
    )
    combatrl.make_batch(COMBAT, 2, device="cuda").restart_where(mask)
    assert [launched.device.type for launched in launched_masks] == ["meta"]


def test_advance_and_masked_restart_read_no_value_from_the_device(monkeypatch):
    """A tensor on torch's meta device has no values, so a synchronisation would raise."""
    spec = create_frozen_spec(create_actor(use_lstm=True), samples=True)
    launch_names = []
    monkeypatch.setattr("combatrl.jit.devices.get_torch_device", lambda: torch.device("meta"))
    monkeypatch.setattr(
        "combatrl.jit.batch.BatchKernel.prepare_launch",
        lambda kernel, *_: lambda: launch_names.append(kernel.function.__name__),
    )
    arena = build_arena(spec, 4, device="cuda")
    arena.restart_where(arena.lengths == 0)
    arena.advance()
    assert launch_names[2:] == ["_select_actions", "step_episodes", "finish_step", "reset_episodes"]
    with pytest.raises((NotImplementedError, RuntimeError)):
        arena.finished  # noqa: B018


def test_masked_restart_seeds_and_pool_weights_work_as_on_the_cpu():
    spec = load_env_config(COMBAT_TEAMS, CLOSE_COMBAT).to_arena_spec()
    mask = np.array([True, False, True, False])
    with emulate_cuda():
        cpu, device = (build_arena(spec, 4, device=name) for name in ("cpu", "cuda"))
        compare_steps(cpu, device, 3)
        for index, pool in enumerate(spec.assignment.pools):
            spec.assignment.set_weights(index, np.eye(len(pool.lineups))[-1])
        cpu.restart_where(mask), device.restart_where(torch.from_numpy(mask))
        assert device.lengths.tolist() == [0, 3, 0, 3]
        names = [spec.assignment.players[index].name for index in device.game.seating[2]]
        assert names.count(BOTS[-1]) == 3
        assert_equal_bits(cpu.reset([7], [1]), device.reset([7], [1]))
        compare_steps(cpu, copy.deepcopy(device), 3)


def test_incompatible_env_is_refused_with_the_reason():
    spec = load_env_config(COMBAT).to_arena_spec()
    image_config = load_env_config("combatrl/Coins-v0", {"observation": "rgb"})
    assert find_cuda_incompatibility(spec) is None
    for incompatible_spec, reason in [
        (replace(spec, reward_functions={"bonus": print}), "reward bonus is a Python function"),
        (replace(spec, replay_directory="replays"), "capture_replays"),
        (create_frozen_spec(FunctionActor("frozen", print, {})), "policy frozen"),
        (image_config.to_arena_spec(), "observation: rgb"),
    ]:
        assert reason in find_cuda_incompatibility(incompatible_spec)
        with emulate_cuda(), pytest.raises(InputError, match=reason):
            build_arena(incompatible_spec, 2, device="cuda")


def test_invalid_action_or_mask_tensor_is_refused():
    with emulate_cuda():
        batch = combatrl.make_batch(COMBAT, 2, device="cuda")
        batch.reset()
        with pytest.raises(InputError, match=r"shape \(2, 1\); got dtype=torch.float32"):
            batch.step(torch.zeros(2))
        with pytest.raises(InputError, match=r"mask must have shape \(2,\); got \(1,\)"):
            batch.restart_where(torch.ones(1, dtype=bool))


def test_cuda_without_a_gpu_is_refused(monkeypatch, run):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="device: cuda requires an NVIDIA GPU"):
        combatrl.make_batch(COMBAT, 2, device="cuda")
    for command in ("evaluate", "tournament"):
        assert "device: cuda requires an NVIDIA GPU" in run(command, "--device", "cuda")[-1]


@pytest.mark.parametrize("options", [{"sample": True}, {"metric": "win_rate"}])
def test_evaluation_equals_the_cpu(monkeypatch, stored_run, options):
    monkeypatch.setattr("combatrl.envs.config.base._MAX_AGENTS_PER_BATCH", 32)
    overrides = {"objective": "WinAndProtect", "decision_interval_ticks": 30}
    options = {"episodes": 12, "overrides": overrides, **options}
    expected = combatrl.evaluate_policies(stored_run, **options).to_dict()
    with emulate_cuda() as launches:
        assert (
            combatrl.evaluate_policies(stored_run, device="cuda", **options).to_dict() == expected
        )
    assert launches


def test_evaluation_of_a_fixed_distribution_equals_the_cpu():
    options = {"env": "combatrl/StagHunt-v0", "episodes": 20}
    expected = combatrl.evaluate_policies("random", **options).to_dict()
    with emulate_cuda() as launches:
        assert combatrl.evaluate_policies("random", device="cuda", **options).to_dict() == expected
    assert launches


def test_tournament_equals_the_cpu():
    entrants = ["kiter", "random"]
    expected = combatrl.run_tournament(entrants, episodes=8).to_dict()
    with emulate_cuda() as launches:
        assert combatrl.run_tournament(entrants, episodes=8, device="cuda").to_dict() == expected
    assert launches
