import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import combatrl
from combatrl import InputError
from combatrl.algorithms import BatchedPPO, BatchedPPOConfig, with_env
from combatrl.algorithms.core.autograd_pass import AutogradPass
from combatrl.algorithms.core.plan import StageLayout
from combatrl.algorithms.core.rollout_buffer import RolloutBuffer
from combatrl.algorithms.core.settings import SelfPlaySettings
from combatrl.algorithms.population.league import League
from combatrl.evaluation.policy_selection import assign_evaluated_policy
from combatrl.policies.tensor_layout import export_arrays
from combatrl.ray_support.algorithm_internals import get_local_learner

TEAMS = "combatrl/CombatTeams-v0"
ONE_TEAM = {"team0_*": "learner:team", "team1_*": "aggressive"}
BOTH_TEAMS = {"*": "learner:main"}
CLOSE = {"simulation_config_path": "mvp_2v2_close_elimination.yaml", "decision_interval_ticks": 8}


def build_config(seats, **training):
    return (
        BatchedPPOConfig()
        .environment(TEAMS, env_config={"seats": seats, **CLOSE})
        .env_runners(num_envs_per_env_runner=64)
        .training(
            train_batch_size_per_learner=4096, minibatch_size=512, lr=2e-3, gamma=0.97, **training
        )
        .debugging(seed=0)
    )


def run_iterations(algorithm, iterations):
    return [algorithm.train() for _ in range(iterations)][-1]


def flatten_weights(algorithm, name):
    return torch.cat(
        [tensor.detach().flatten() for tensor in algorithm.get_module(name).list_tensors()]
    )


@pytest.mark.parametrize(
    ("seats", "centralised"),
    [
        (ONE_TEAM, False),
        (ONE_TEAM, True),
        (
            {"team0_r*": "learner:shooter", "team0_t*": "learner:tank", "team1_*": "aggressive"},
            True,
        ),
    ],
    ids=["shared", "mappo", "independent"],
)
def test_a_team_learns_to_win(seats, centralised):
    algorithm = build_config(seats, centralised_critic=centralised).build_algo()
    assert run_iterations(algorithm, 3)["env_runners"]["win_rate"] < 0.1
    result = run_iterations(algorithm, 40)
    assert result["env_runners"]["win_rate"] > 0.9
    names = {entry.split(":")[1] for entry in seats.values() if ":" in entry}
    assert (
        set(result["env_runners"]["module_win_rate"])
        == set(algorithm.config.policies_to_train)
        == names
    )


def test_independent_policies_control_their_own_agents_on_either_team(tmp_path):
    seats = {"team0_r*": "learner:shooter", "team0_t*": "learner:tank", "team1_*": "kiter"}
    run = build_config(seats).build_algo().save_to_path(tmp_path / "run")
    assignment = assign_evaluated_policy(
        run, None, "teams_2v2.yaml", {}, False
    ).assign_all_learners()
    names = [assignment.candidates[agent_id][0].name for agent_id in assignment.all_agent_ids]
    assert names == [f"{run} (shooter)", f"{run} (tank)"] * 2
    with pytest.raises(InputError, match="Name one of: shooter, tank"):
        combatrl.load_policy(run)


def test_a_saved_team_keeps_its_roles_whatever_the_ids(tmp_path, scenario_of):
    scenario = scenario_of(
        al=(0, "tank", 1, 1), bo=(0, "support", 2, 2), cy=(1, "support", 8, 8), di=(1, "tank", 9, 9)
    )
    seats = {"al": "learner:tank", "bo": "learner:support", "*": "kiter"}
    config = with_env(BatchedPPOConfig(), TEAMS, scenario=scenario, seats=seats)
    run = config.build_algo().save_to_path(tmp_path / "run")
    assignment = combatrl.make_batch(TEAMS, 1, scenario=scenario, seats={"*": f"run:{run}"}).seating
    assert [assignment.candidates[agent_id][0].name for agent_id in ("cy", "di")] == [
        f"{run} (support)",
        f"{run} (tank)",
    ]


def test_learners_that_shared_an_agent_are_all_assigned_to_it_or_rejected(tmp_path):
    run = (
        build_config({"team0_*": ["learner:a", "learner:b"], "team1_*": "kiter"})
        .build_algo()
        .save_to_path(tmp_path / "run")
    )
    assignment = assign_evaluated_policy(run, None, None, {}, False).assignment
    assert [player.name for player in assignment.candidates["team0_tank_0"]] == [
        f"{run} (a)",
        f"{run} (b)",
    ]
    with pytest.raises(InputError, match="2 of its policies suit"):
        combatrl.make_batch(TEAMS, 1, seats={"*": f"run:{run}"})


def collect_minibatches(config, minibatch_size):
    algorithm = config.build_algo()
    rollout = [algorithm.env_runner.sample()[0] for _ in range(3)][-1]
    runner, settings = algorithm.env_runner, algorithm.config.get_settings()
    layout = StageLayout.from_env_config(runner.env_config, settings)
    module = algorithm.get_module(next(iter(layout.agent_indices)))
    for parameter in module.critic.parameters():
        parameter.detach().zero_()
    network = AutogradPass(module, layout.critic_views)
    buffer = RolloutBuffer(rollout, 0, layout, network.estimate_values)
    targets, _ = get_local_learner(algorithm.learner_group).compute_targets(buffer, 0)
    minibatches = [
        network.compute_outputs(buffer, selection)[0]
        for selection in buffer.iterate_minibatches(minibatch_size, np.random.default_rng(0))
    ]
    return rollout, minibatches, targets


def test_dead_agents_have_no_policy_loss_but_their_returns_include_the_result_once():
    only_loss = dict.fromkeys(combatrl.make_batch(TEAMS, 1).component_names, 0) | {
        "loss_penalty": 1
    }
    config = (
        build_config(ONE_TEAM, lambda_=1)
        .training(gamma=1)
        .environment(env_config={"reward_config": only_loss})
    )
    rollout, minibatches, targets = collect_minibatches(config, 512)
    is_dead = (rollout.masks[:-1].sum(-1) == 1).ravel()
    in_policy_loss = np.concatenate([minibatch.decision_rows for minibatch in minibatches])
    assert sorted(in_policy_loss) == np.flatnonzero(~is_dead).tolist()

    # With a critic of 0 and no discount, the return is -1 throughout a lost episode.
    returns, is_dead = (
        array.reshape(rollout.actions.shape) for array in (targets.returns, is_dead)
    )
    checked_count = 0
    for env_index in range(64):
        end = np.argmax(rollout.terminated[:, env_index] | rollout.truncated[:, env_index])
        if end > 20 and rollout.rewards[end, env_index, 0] == -1:
            assert (returns[: end + 1, env_index] == -1).all()
            checked_count += (is_dead[end, env_index] & ~is_dead[0, env_index]).any()
    assert checked_count > 5


def test_a_centralised_critic_reads_the_ego_agent_then_its_team_then_the_others():
    config = build_config(BOTH_TEAMS, centralised_critic=True)
    rollout, ((rows, inputs, *_),), _ = collect_minibatches(config, 1 << 20)
    observations = rollout.observations[5, 7]
    row = np.ravel_multi_index((5, 7, 3), rollout.actions.shape)
    assert np.array_equal(inputs[rows == row][0], observations[[3, 2, 0, 1]].ravel())


def build_self_play_config(**settings):
    return build_config(
        BOTH_TEAMS,
        self_play={"bots": ["aggressive", "defensive"], "snapshot_every": 8192, **settings},
    )


def test_self_play_learns_on_both_sides():
    duel = {"simulation_config_path": "mvp_1v1_close_elimination.yaml", "spawn_randomization": None}
    config = build_self_play_config(bots=["aggressive"], snapshot_every=81920).environment(
        env_config=duel
    )
    algorithm = config.build_algo()
    assert run_iterations(algorithm, 3)["self_play"]["bot_score"]["aggressive"] < 0.3
    assert run_iterations(algorithm, 50)["self_play"]["bot_score"]["aggressive"] > 0.8
    rollout = algorithm.env_runner.collect_rollout(0, 0, algorithm.league.list_opponents()).rollout
    assert set(map(tuple, rollout.policy_indices.reshape(-1, 2))) == {(0, -1), (-1, 0)}


def test_mirror_play_trains_both_teams_and_its_policy_samples_by_default(tmp_path, monkeypatch):
    algorithm = build_self_play_config(mirror_share=0.75, bot_share=1).build_algo()
    run_iterations(algorithm, 3)
    assignment = algorithm.env_runner._league.assignment
    arena = algorithm.env_runner.env_config.create_arena(2000, 0, assignment=assignment)
    arena.reset()
    names = np.array([player.name for player in assignment.players])[arena.game.seating]
    assert (names == "main").all(1).mean() == pytest.approx(0.75, abs=0.04)
    assert "snapshot" not in names
    # Mirror episodes count for no opponent.
    episode_count = algorithm.metrics.peek(("env_runners", "num_episodes_lifetime"))
    assert 0 < sum(bot.results.sum() for bot in algorithm.league.bots) < episode_count / 2

    run = algorithm.save_to_path(tmp_path / "run")
    assert assign_evaluated_policy(run, None, None, {}, None).samples
    assert not assign_evaluated_policy(run, None, None, {}, False).samples
    assert not assign_evaluated_policy(f"run:{run}", None, None, {}, None).samples
    monkeypatch.setattr("combatrl.api.tournament.play_tournament", lambda _, entries, __: entries)
    assert combatrl.run_tournament([run, "kiter"])[run] == f"sampled:{run}"
    assert combatrl.run_tournament([run, "kiter"], sample=False)[run] == f"run:{run}"


def test_self_play_prioritises_opponents_that_win():
    algorithm = build_self_play_config(snapshot_every=10**6).build_algo()
    run_iterations(algorithm, 8)
    aggressive, defensive = algorithm.league.build_table()
    assert aggressive["losses"] > 10 * defensive["losses"]
    assert aggressive["chance"] > 1.5 * defensive["chance"]
    assignment = algorithm.env_runner._league.assignment
    arena = algorithm.env_runner.env_config.create_arena(4000, 0, assignment=assignment)
    arena.reset()
    names = np.array([player.name for player in assignment.players])[arena.game.seating]
    assert (names == "aggressive").any(1).mean() == pytest.approx(aggressive["chance"], abs=0.05)


def test_a_snapshot_never_changes_and_the_pool_survives_a_restore(tmp_path):
    algorithm = build_self_play_config(max_snapshots=8).build_algo()
    run_iterations(algorithm, 2)
    expected = export_arrays(algorithm.get_trained_policy().network)
    run_iterations(algorithm, 6)
    checkpoint = Path(algorithm.save_to_path(tmp_path / "checkpoint"))
    stored = combatrl.load_policy(checkpoint / "snapshots/step_000000008192")
    for snapshot in (stored.network, algorithm.env_runner._league._networks[0]):
        np.testing.assert_equal(export_arrays(snapshot), expected)
    assert not np.array_equal(
        export_arrays(algorithm.get_trained_policy().network)["layers.0.weight"],
        expected["layers.0.weight"],
    )

    restored, table = BatchedPPO.from_checkpoint(checkpoint), algorithm.league.build_table()
    np.testing.assert_equal(restored.league.get_state(), algorithm.league.get_state())
    assert json.loads((checkpoint / "snapshots/league.json").read_text()) == table
    episode_count = sum(row["wins"] + row["draws"] + row["losses"] for row in table)
    assert episode_count == algorithm.metrics.peek(("env_runners", "num_episodes_lifetime")) > 0
    assert run_iterations(restored, 1)["self_play"]["num_snapshots"] == 4


def test_an_opponent_is_not_replaced_during_an_episode():
    algorithm = (
        build_self_play_config(bots=[], max_snapshots=2, snapshot_every=4096)
        .training(train_batch_size_per_learner=512)
        .build_algo()
    )
    algorithm.train()
    league, arena = algorithm.env_runner._league, algorithm.env_runner._collector.arena
    replaced = 0
    for _ in range(80):
        names, in_use = (
            list(league._names),
            set(league._identify_opponents(arena.game.seating)[0].tolist()),
        )
        algorithm.train()
        changed = {index for index in range(2) if league._names[index] != names[index]}
        assert not changed & in_use
        replaced += any(names[index] for index in changed)
    assert replaced >= 2


def test_a_full_pool_keeps_snapshots_from_the_whole_run():
    league = League(SelfPlaySettings(max_snapshots=5))
    for steps in range(1, 101):
        league.add_snapshot({}, steps)
    snapshot_steps = sorted(snapshot.env_steps for snapshot in league.snapshots)
    assert (len(snapshot_steps), snapshot_steps[-1]) == (5, 100)
    assert np.diff([0, *snapshot_steps]).max() < 45


def test_bots_keep_bot_share_for_any_snapshot_scores():
    league = League(SelfPlaySettings(bots=["a", "b"], bot_share=0.4, focus=1))
    league.add_snapshot({}, 1)
    league.bots[0].score, league.bots[1].score, league.snapshots[0].score = 1, 0.96, 0
    assert [spec.probability for spec in league.list_opponents()] == pytest.approx([0.1, 0.3, 0.6])


@pytest.mark.usefixtures("ray_session")
def test_self_play_with_a_remote_runner():
    algorithm = build_self_play_config().env_runners(num_env_runners=1).build_algo()
    try:
        run_iterations(algorithm, 8)
    finally:
        algorithm.stop()
    assert algorithm.league.snapshots[0].results.sum() > 0


def test_a_run_starts_from_anothers_weights_and_then_no_longer_needs_it(tmp_path):
    source = build_config(ONE_TEAM).build_algo()
    run_iterations(source, 2)
    run = source.save_to_path(tmp_path / "source")
    target = build_config(
        {"team0_*": "learner:heir", "team1_*": "learner:rival"}, initial_weights={"heir": run}
    ).build_algo()
    assert torch.equal(flatten_weights(target, "heir"), flatten_weights(source, "team"))
    assert not torch.equal(flatten_weights(target, "rival"), flatten_weights(source, "team"))
    checkpoint = target.save_to_path(tmp_path / "target")
    shutil.rmtree(run)
    assert torch.equal(
        flatten_weights(BatchedPPO.from_checkpoint(checkpoint), "heir"),
        flatten_weights(source, "team"),
    )


def test_initial_weights_bring_their_side_mirroring(tmp_path):
    source = build_config(ONE_TEAM).rl_module(model_config={"mirror_sides": True}).build_algo()
    config = build_config(BOTH_TEAMS, initial_weights=source.save_to_path(tmp_path / "source"))
    assert config.copy_resolved().get_settings().architecture.mirror_sides
    with pytest.raises(InputError, match="unlike this run's"):
        config.rl_module(model_config={"mirror_sides": False}).copy_resolved()


def test_a_curriculum_advances_on_steps_then_on_a_metric_and_survives_a_restore(tmp_path):
    stages = [
        {
            "env_config": {"simulation_config_path": "mvp_1v1_close_elimination.yaml"},
            "until": {"steps": 8192},
        },
        {
            "env_config": {"decision_interval_ticks": 300},
            "until": {"env_runners/timeout_rate": 0.5},
        },
        {"env_config": {"decision_interval_ticks": 900}},
    ]
    algorithm = build_config(ONE_TEAM, curriculum=stages).build_algo()
    results = [algorithm.train() for _ in range(4)]
    assert [result["curriculum_stage"] for result in results] == [0, 0, 1, 2]
    assert [r["learners"]["team"]["module_train_batch_size_mean"] for r in results] == [
        4096,
        4096,
        8192,
        8192,
    ]
    assert [result["env_runners"]["episode_len_max"] for result in results[2:]] == [3, 1]
    restored = BatchedPPO.from_checkpoint(algorithm.save_to_path(tmp_path / "checkpoint"))
    assert restored.train()["curriculum_stage"] == 2


def test_the_mapping_for_builtin_algorithms_also_suits_batched_ppo():
    algorithm = with_env(BatchedPPOConfig(), TEAMS, seats=ONE_TEAM).build_algo()
    assert algorithm.config.policy_mapping_fn("team0_tank_0", None) == "team"
    with pytest.raises(InputError, match="derives this from `seats`"):
        build_config(ONE_TEAM).multi_agent(policies={"a", "b"}).build_algo()


@pytest.mark.parametrize(
    ("seats", "training", "message"),
    [
        ({"*": "kiter"}, {}, "no agent has a trained policy"),
        (ONE_TEAM, {"self_play": {}}, "self_play: needs two teams, and `seats"),
        (BOTH_TEAMS, {"self_play": {"bots": ["kitter"]}}, "self_play.bots: unknown policy"),
        (
            {"*": "kiter", "team0_t*": "learner"},
            {"centralised_critic": True},
            "at least 2 trained agents",
        ),
        (ONE_TEAM, {"curriculum": [{}, {}]}, r"curriculum\[0\]: until"),
        (ONE_TEAM, {"curriculum": [{"until": {"step": 1}}, {}]}, "Did you mean 'steps'"),
        (
            ONE_TEAM,
            {"curriculum": [{"env_config": {"env_file": "teams_3v3.yaml"}}]},
            "49 features, and this env has 67",
        ),
        (ONE_TEAM, {"curriculum": [{"env_config": {"seats": BOTH_TEAMS}}]}, "has the learners"),
        (ONE_TEAM, {"initial_weights": {"tema": "."}}, "Did you mean 'team'"),
        (ONE_TEAM, {"initial_weights": "nowhere"}, "nowhere: no such directory"),
    ],
)
def test_incompatible_settings_are_rejected(seats, training, message):
    with pytest.raises(InputError, match=message):
        build_config(seats, **training).build_algo()


def test_initial_weights_of_another_shape_are_rejected(stored_run):
    config = build_config(ONE_TEAM, initial_weights=stored_run).rl_module(
        model_config={"fcnet_hiddens": [8]}
    )
    with pytest.raises(InputError, match=r"run_format_1: its model_config"):
        config.build_algo()


@pytest.mark.usefixtures("ray_session")
def test_two_remote_learners_take_the_steps_that_one_would():
    def train_with_learners(count):
        sizes = {"train_batch_size_per_learner": 1024 // max(1, count)}
        sizes["minibatch_size"] = 256 // max(1, count)
        settings = {"env": "combatrl/StagHunt-v0", "seed": 0, "num_envs_per_env_runner": 64}
        algorithm = BatchedPPOConfig.from_dict(
            settings | sizes | {"num_learners": count}
        ).build_algo()
        history = []
        for _ in range(2):
            algorithm.train()
            parameters = algorithm.get_trained_policy("player_1").network.parameters()
            history.append(torch.nn.utils.parameters_to_vector(parameters).numpy())
        algorithm.stop()
        return history

    (first_iteration, single_learner), (_, two_learners) = (
        train_with_learners(0),
        train_with_learners(2),
    )
    assert (
        np.abs(two_learners - single_learner).max()
        < 1e-4
        < 1e-3
        < np.abs(first_iteration - single_learner).max()
    )


def test_modules_are_built_in_agent_order_in_every_process():
    settings = {"env": "combatrl/Chemistry-v0", "num_envs_per_env_runner": 1}
    module = BatchedPPOConfig.from_dict(settings).build_algo().env_runner.module
    assert list(module.keys()) == [f"player_{index}" for index in range(8)]
