import multiprocessing
import os
import select
import signal
import subprocess
import sys
import time
from functools import partial

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from pettingzoo import ParallelEnv

from combatrl import make_batch
from combatrl.envs.external.factories import create_env
from combatrl.envs.external.worker import ForkedWorker, WorkerError
from combatrl.envs.registry import load_user_config
from combatrl.extend import add_policy, add_reward
from combatrl.validation.errors import InputError, RunError

CONNECT_FOUR = "pettingzoo.classic.connect_four.connect_four.env"


class Counter(gymnasium.Env):
    """Observes its step count, and truncates after 2 to 4 steps. Only action `t % 3` is illegal."""

    observation_space, action_space = Box(0, 10, (1,)), Discrete(3, start=5)

    def __init__(self, shaping=None):
        self.t = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.length = 0, 2 + (seed or 0) % 3
        return np.float32([0]), {"action_mask": np.arange(3) != 0}

    def step(self, action):
        self.t += 1
        info = {"action_mask": np.arange(3) != self.t % 3}
        return np.float32([self.t]), float(action), False, self.t == self.length, info


class Faulty(gymnasium.Env):
    """Fails at step 7 of the episode with seed 101."""

    observation_space, action_space = Box(0, 1, (2,)), Discrete(2)

    def __init__(self, fault):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        self.t, self.is_faulty = 0, seed == 101
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.t += 1
        results = {"observation": np.float32([0, 1.05]), "reward": 0.0}
        if self.is_faulty and self.t == 7:
            results |= FAULTS[self.fault]()
        return *results.values(), False, False, {}


FAULTS = {
    "raise": lambda: 1 / 0,
    "hang": lambda: time.sleep(600),
    "exit": lambda: os._exit(0),
    "segfault": lambda: os.kill(os.getpid(), signal.SIGSEGV),
    "nan": lambda: {"observation": np.float32([0, np.nan])},
    "nan_reward": lambda: {"reward": np.nan},
    "shape": lambda: {"observation": np.float32([0])},
    "bounds": lambda: {"observation": np.float32([2, 0])},
}


class Relay(ParallelEnv):
    """`early` terminates at step 1, as `late` joins. `late` is truncated at step 3."""

    possible_agents = ("early", "late")

    def observation_space(self, agent):
        return Discrete(4) if agent == "early" else Box(0, 9, (2,))

    def action_space(self, agent):
        return MultiDiscrete([2, 3]) if agent == "early" else Box(0, 10, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.t = ["early"], 0
        return {"early": 2}, {"early": {}}

    def step(self, actions):
        assert list(actions) == self.agents
        self.t += 1
        self.agents = ["late"] * (self.t < 3)
        rewards = {agent: float(np.sum(action)) for agent, action in actions.items()}
        observations = {"late": np.float32([self.t, 0])}
        return observations, rewards, {"early": True}, {"late": self.t == 3}, {}

    def state(self):
        return np.float32([self.t])


class Camera(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = Dict(speed=Box(-9, 9, (1,)), view=Box(0, 255, (8, 8), np.uint8))
    action_space = Box(0, 4, (1,))

    def reset(self, *, seed=None, options=None):
        return {"speed": np.float32([-3]), "view": np.full((8, 8), 51, np.uint8)}, {}

    def step(self, action):
        return self.reset()[0], action[0], True, False, {}

    def render(self):
        return np.full((2, 2, 3), 9, np.uint8) if self.render_mode == "rgb_array" else None


class Walker(gymnasium.Env):
    """Observes the sum of its actions, plus noise below 1 from NumPy's global generator."""

    observation_space, action_space = Box(0, 99, (1,)), Discrete(3)
    class_array, instance_count = np.zeros(1), 0

    def __init__(self, sharing=None):
        Walker.instance_count += sharing == "singleton"
        assert Walker.instance_count < 2
        self.total = self.class_array if sharing == "state" else np.zeros(1)
        self.observation = self.class_array if sharing == "observation" else np.zeros(1)

    def reset(self, *, seed=None, options=None):
        self.total[:] = 0
        return self.step(0)[0], {}

    def step(self, action):
        self.total += action
        self.observation[:] = self.total + np.random.random()
        return self.observation, np.bool_(action), np.False_, np.zeros(1, bool), {}


def make_vector_env(mode, is_wrapped):
    env = SyncVectorEnv([Counter] * 2, autoreset_mode=AutoresetMode[mode])
    return VectorWrapper(env) if is_wrapped else env


def label_counter(env, observation, info):
    return {"late": observation[0] >= 3}


def label_board(env, observations, infos):
    return {"first_has_moved": observations["player_0"]["observation"][..., 0].any()}


def run_episodes(batch, step_count, action=0):
    batch.reset()
    steps = [batch.step(np.full(batch.actions.shape, action)) for _ in range(step_count)]
    return [step.finished for step in steps if step.finished]


@pytest.mark.parametrize("num_workers", [0, None, 2])
def test_episodes_equal_gymnasiums_with_any_worker_count(num_workers):
    batch = make_batch("CartPole-v1", 3, seed=10, autoreset=False, num_workers=num_workers)
    run_episodes(batch, 15, action=1)
    for index in range(3):
        env, length, has_ended = gymnasium.make("CartPole-v1"), 0, False
        env.reset(seed=10 + index)
        while not has_ended:
            observation, _, has_ended, *_ = env.step(1)
            length += 1
        assert batch.last_episodes.lengths[index] == batch.last_episodes.returns[index] == length
        np.testing.assert_array_equal(batch.last_episodes.observations[index, 0], observation)


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP", "DISABLED"])
def test_a_vector_envs_episodes_are_whole_in_every_autoreset_mode(mode, is_wrapped):
    batch = make_batch(make_vector_env, 3, seed=0, mode=mode, is_wrapped=is_wrapped)
    observations, masks = batch.reset()
    episode_count = 0
    for _ in range(16):
        is_active = batch.game.agent_status.is_active if batch.game.agent_status else True
        assert ((masks.argmin(2) == observations[..., 0] % 3) | np.logical_not(is_active)).all()
        observations, masks, _, terminated, _, episodes = batch.step(np.ones(3, int))
        assert not terminated.any()
        if episodes:
            episode_count += len(episodes.lengths)
            np.testing.assert_array_equal(episodes.observations.ravel(), episodes.lengths)
            np.testing.assert_array_equal(episodes.returns.ravel(), 6 * episodes.lengths)
    assert episode_count >= 10


def test_agents_with_different_spaces_leave_and_join():
    batch = make_batch(Relay, 1, autoreset=False)
    batch.game.enable_global_states()
    assert list(batch.seating.learners) == ["early", "late"]
    status, (observations, masks) = batch.game.agent_status, batch.reset()
    assert observations[0, 0].tolist() == [0, 0, 1, 0]
    assert masks[0].tolist() == [[1, 1, 1, 1, 1, 0], [1, 0, 1, 0, 0, 0]]
    actions = np.array([[[1, 2, 0], [0, 0, 0.5]]])
    step = batch.step(actions)
    assert step.rewards.tolist() == [[3, 0]]
    assert step.masks[0].tolist() == [[1, 0, 1, 0, 0, 0], [1, 0, 1, 0, 0, 1]]
    assert np.array(status)[:, 0].tolist() == [[False, True], [True, False], [False, False]]
    batch.step(actions)
    step = batch.step(actions)
    assert (step.rewards.tolist(), step.truncated[0]) == ([[0, 7.5]], True)
    assert np.array(status)[:, 0].tolist() == [[False, False], [False, False], [False, True]]
    assert step.finished.observations[0, 1].tolist() == [3, 0, 0, 0]
    assert not batch.reset()[0][0, 1].any()
    assert np.ravel(batch.game.global_states).tolist() == [0, 3]


def test_a_turn_based_step_is_one_move_and_the_higher_return_wins():
    batch = make_batch(CONNECT_FOUR, 1)
    batch.reset()
    for move in range(7):
        assert batch.game.agent_status.is_active[0].tolist() == [move % 2 == 0, move % 2 == 1]
        episodes = batch.step([[3, 4]]).finished
    assert batch.outcome_names == ("win", "loss", "draw")
    assert episodes.returns.tolist() == [[1, -1]]
    assert episodes.outcomes[0].tolist() == [[True, False, False], [False, True, False]]


def test_the_aec_and_parallel_forms_of_an_env_give_the_same_episode():
    forms = {"env": 9, "parallel_env": 3}
    (aec,), (parallel,) = (
        run_episodes(make_batch(f"mpe2.simple_spread_v4.{form}", 1, max_cycles=3), steps, 2)
        for form, steps in forms.items()
    )
    np.testing.assert_allclose(aec.returns, parallel.returns)
    np.testing.assert_array_equal(aec.observations, parallel.observations)


def test_an_async_vector_env_gives_the_episodes_of_the_single_env():
    lengths = []
    for env in ("CartPole-v1", partial(gymnasium.make_vec, "CartPole-v1", 2, "async")):
        episodes = run_episodes(make_batch(env, 2, seed=3), 30)
        lengths.append([part.lengths.tolist() for part in episodes])
    assert lengths[0] == lengths[1] != []


def test_a_time_limit_gives_each_turn_based_agent_its_final_observation():
    batch = make_batch(CONNECT_FOUR, 1, max_steps_per_episode=3)
    (episodes,) = run_episodes(batch, 3)
    assert batch.game.agent_status.truncated.all()
    is_board = [name.startswith("observation") for name in batch.feature_names]
    assert episodes.observations[0][:, is_board].sum(1).tolist() == [3, 3]


def test_an_image_beside_a_vector_and_a_scripted_continuous_policy():
    env_id = load_user_config(Camera, {}).env_id

    @add_policy(env_id)
    def opposite(observations):
        return -observations["speed_0"][:, None]

    @add_reward(env_id)
    def effort(observations, actions, next_observations):
        return actions[:, 0]

    config = load_user_config(Camera, {"seats": {"*": "opposite"}})
    arena = config.create_arena(1)
    arena.reset()
    assert (config.image_shape, arena.game.draw(0).max()) == ((8, 8, 1), 9)
    np.testing.assert_allclose(arena.game.observations[0, 0], [*[0.2] * 64, -3])
    arena.advance()
    assert arena.game.components.tolist() == [[[3]]]
    (episodes,) = run_episodes(make_batch(Camera, 1, reward_config={"effort": 10}), 1, 0.5)
    assert episodes.components.tolist() == [[[3, 5]]]


def test_an_objective_reads_the_labelling_function():
    keys = {"labelling_function": f"{__name__}.label_counter", "max_steps_per_episode": 9}
    batch = make_batch(Counter, 3, seed=0, autoreset=False, objective="F(late)", **keys)
    run_episodes(batch, 4)
    assert batch.last_episodes.returns.ravel().tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise", r"ZeroDivisionError.*test_external_envs.py, line \d+.*1 / 0"),
        ("hang", r"did not return within 1 s.*time.sleep\(600\)"),
        ("exit", "died with exit status 0"),
        ("segfault", "died of signal 11.*SIGSEGV"),
        ("nan", "observation_1 is NaN"),
        ("nan_reward", "reward must be a finite number; got NaN"),
        ("shape", r"shape \(2,\).*got shape \(1,\)"),
        ("bounds", "observation_0 is 2, outside the bounds 0 to 1"),
    ],
)
def test_a_failure_names_the_env_the_step_and_the_cause(fault, cause):
    keys = {"step_timeout_s": 1} if fault == "hang" else {}
    children = psutil.Process().children()
    with pytest.raises(RunError, match=rf"Faulty failed at step 7 .* seed=101: .*{cause}"):
        run_episodes(make_batch(Faulty, 3, seed=100, fault=fault, **keys), 8)
    assert {*psutil.Process().children()} <= {*children}


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        ("CartPol-v1", {}, "Did you mean 'CartPole-v1'"),
        ("CartPole-v1", {"seets": {}}, "Did you mean 'seats'"),
        (Counter, {"shaping": True}, "shaping: is both a key of CombatRL and an argument"),
        (lambda config: Faulty(config.get("seed")), {"seed": 1}, "seed: is both"),
        (Counter, {"objective": "F(late)"}, "needs `labelling_function"),
        (Relay, {"teams": [["early"], ["*"]]}, "two lists that partition"),
        (lambda: 3, {}, "must be a Gymnasium env"),
    ],
)
def test_invalid_input_is_rejected(env, keys, message):
    with pytest.raises(InputError, match=message):
        load_user_config(env, keys)


@pytest.mark.parametrize("sharing", [None, "state", "observation", "singleton"])
def test_instances_that_share_state_get_separate_processes(sharing):
    batch = make_batch(Walker, 2, sharing=sharing)
    batch.reset()
    for _ in range(2):
        step = batch.step([0, 2])
    assert (step.observations // 1).ravel().tolist() == [0, 4]
    assert step.rewards.ravel().tolist() == [0, 1]
    assert batch.game.rules.shares_state == bool(sharing)


def test_too_few_workers_for_shared_state_are_rejected():
    np.random.seed(5)
    batch = make_batch(partial(Walker, "state"), 2, num_workers=0)
    # The reset that describes the env draws one value. Probing it restores the generator.
    assert np.random.random() == np.random.RandomState(5).random(2)[1]
    with pytest.raises(InputError, match="each of the 2 envs needs a worker"):
        batch.reset()
    config = load_user_config(Walker, {"sharing": "state"})
    assert config.observe_envs(id).evaluation_batch_size == 1 < config.evaluation_batch_size


@pytest.mark.parametrize(
    ("factory", "arguments", "expected"),
    [
        (lambda context_length=4: context_length, {}, 4),
        (lambda layout=None: layout, {}, None),
        (lambda goal=np.ones(2): goal.sum(), {}, 2),  # noqa: B008
        (lambda size=None, **keywords: (size, keywords), {"a": 1}, (None, {"a": 1})),
        (lambda size, **keywords: (size, keywords), {"size": 2, "a": 1}, (2, {"a": 1})),
        (lambda env_config=None: env_config, {}, {}),
        (lambda options=None, size=2: options, {"a": 1}, {"a": 1}),
        (lambda values: values, {"a": 1}, {"a": 1}),
    ],
)
def test_a_factory_gets_keywords_unless_it_takes_one_config(factory, arguments, expected):
    assert create_env(factory, arguments) == expected


def test_instances_of_a_registered_env_do_not_share_mutable_arguments():
    spec, arguments = gymnasium.envs.registration.EnvSpec("Faulty-v0", Faulty), {"fault": []}
    assert create_env(spec, arguments).unwrapped.fault is not arguments["fault"]


def test_a_turn_based_labelling_function_gets_every_agents_observation():
    keys = {"labelling_function": f"{__name__}.label_board", "max_steps_per_episode": 2}
    batch = make_batch(CONNECT_FOUR, 1, objective="G(first_has_moved)", num_workers=0, **keys)
    (episodes,) = run_episodes(batch, 2)
    assert episodes.returns.tolist() == [[1, 1]]


def test_a_reward_for_an_unknown_agent_is_rejected(monkeypatch):
    monkeypatch.setattr(Relay, "step", lambda *_: ({}, {0: 1}, {"early": True}, {}, {}))
    with pytest.raises(RunError, match=r"keyed by possible_agents .* got the keys \[0\]"):
        make_batch(partial(Relay), 1, num_workers=0)


def test_a_workers_output_goes_to_stderr_and_its_processes_end_with_it(capfd):
    def start_processes(*_):
        print("from Python")
        os.write(1, b"from C\n")
        processes = [multiprocessing.Process(target=time.sleep, args=[600]) for _ in range(2)]
        for process in processes:
            process.start()
        while processes[0].is_alive():
            processes[0].terminate()
            processes[0].join(0.01)
        os._exit(0)

    reader, writer = os.pipe()
    worker = ForkedWorker(start_processes)
    os.close(writer)
    worker.submit(0)
    with pytest.raises(WorkerError, match="died with exit status 0"):
        worker.wait(30)
    worker.close()
    # The pipe reaches its end when no process holds it.
    assert select.select([reader], [], [], 30)[0]
    os.close(reader)
    assert capfd.readouterr() == ("", "from Python\nfrom C\n")


def test_two_anonymous_factories_get_different_ids():
    configs = [load_user_config(partial(env), {}) for env in (Counter, Counter)]
    assert len({config.env_id for config in configs} | {f"{__name__}.Counter"}) == 3


def test_workers_start_at_the_first_reset_and_end_with_the_batch():
    children, batch = {*psutil.Process().children()}, make_batch(Counter, 4, num_workers=2)
    assert {*psutil.Process().children()} <= children
    batch.reset()
    assert len({*psutil.Process().children()} - children) == 2
    del batch
    assert {*psutil.Process().children()} <= children


@pytest.mark.skipif(sys.platform != "linux", reason="relies on SIGIO")
def test_a_hanging_worker_and_its_child_end_when_the_parent_is_killed():
    script = (
        "import os; from combatrl.envs.external.worker import ForkedWorker\n"
        "worker = ForkedWorker(lambda *_: os.system('echo hanging; sleep 600'))\n"
        "worker.submit(0); worker.wait(600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as parent:
        assert parent.stderr.readline() == b"hanging\n"
        parent.kill()
        # The worker and its child hold the pipe open for as long as they live.
        assert parent.communicate(timeout=30)[1] == b""
