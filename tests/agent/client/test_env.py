import contextlib
import itertools
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import warnings
from functools import partial

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from benchmarks.wire_faults import ANY_PORT, Medley
from stepwire.client import connect, launch, launch_vector, start_envs, wait_any
from stepwire_protocol.errors import UsageError
from tests.wire import CUT, END, GOOD, HUGE_INFO, MOODY, ODD_INFO, Moody, eventually, foreign, serving

both_ways = pytest.mark.parametrize("lane", [True, False], ids=["lane", "zeromq"])


def trajectory(env, steps=300):
    env.action_space.seed(0)
    results = [env.reset(seed=0)]
    for _ in range(steps):
        results.append(env.step(env.action_space.sample()))
        if any(results[-1][2:4]):
            results.append(env.reset())
    return [(np.asarray(result[0]).tobytes(), *result[1:-1]) for result in results]


@both_ways
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1"])
def test_a_seeded_trajectory_is_bit_identical(name, lane):
    with launch(name, lane=lane) as env:
        assert bool(env.lane) == (lane and sys.platform == "linux")
        assert trajectory(env) == trajectory(gymnasium.make(name))


@both_ways
def test_gymnasium_accepts_it_and_it_renders_the_same(lane, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    local = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    with launch("CartPole-v1", env_args={"render_mode": "rgb_array"}, lane=lane) as env:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(infinity|not having a spec)")
            check_env(env)
        env.reset(seed=1), local.reset(seed=1)
        assert data_equivalence(env.render(), local.render(), exact=True)
        assert data_equivalence(env.step(1), local.step(1), exact=True)


def test_stable_baselines_learns_through_it(request, monkeypatch, tmp_path):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path))
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # Its threads spin for each other, which crawls on a busy machine.
    with Monitor(launch("CartPole-v1")) as env:
        model = PPO("MlpPolicy", env, n_steps=512, batch_size=128, learning_rate=3e-3, seed=0).learn(3000)
        assert evaluate_policy(model, env, n_eval_episodes=5)[0] > 80  # Chance gets 22.


@both_ways
@pytest.mark.parametrize("size", [1, 300_000])
def test_observations_stay_as_they_arrived_though_the_simulator_reuses_its_buffer(lane, size):
    with serving(Moody(size)) as endpoint, connect(endpoint, lane=lane) as env:
        env.reset()
        kept = {}
        for number in range(1, 31):
            kept[number] = env.step(GOOD)[0][::7]  # A view must keep its memory too.
            kept[number] += 0.5
            if number < 20:
                kept.pop(number - 1 - number % 2, None)
    assert all((observation == number + 0.5).all() for number, observation in kept.items())


@both_ways
def test_composite_values_and_large_actions_go_both_ways(lane):
    wide = Medley()
    wide.observation_space = wide.action_space = gymnasium.spaces.Tuple(
        [gymnasium.spaces.Box(0, 1, (9000,))] * 2
    )
    wide.example = wide.action_space.sample()
    for simulator in Medley(), wide:
        with serving(simulator) as endpoint, connect(endpoint, lane=lane) as env:
            env.reset()
            action = env.action_space.sample()
            flat = [gymnasium.spaces.flatten(env.action_space, x) for x in (env.step(action)[0], action)]
            assert np.array_equal(*flat)


@both_ways
def test_seeds_options_ends_and_info(lane):
    with serving() as endpoint, connect(endpoint, lane=lane) as env:
        assert env.reset(seed=0, options={"a": np.ones(2)})[1] == {"seed": 0, "options": {"a": [1, 1]}}
        assert env.step(ODD_INFO)[4]["3"] == 0.5
        info = env.step(HUGE_INFO)[4]
        assert data_equivalence(info, {"action_mask": np.ones(11, np.int8)})
        assert env.step(END)[2:4] == (True, False)
        assert env.reset()[1]["seed"] is None
        assert env.step(CUT)[2:4] == (False, True)


def test_misuse_is_explained_and_costs_nothing():
    with serving() as endpoint, connect(endpoint) as env:
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(GOOD)
        env.reset()
        for misuse in env.receive, lambda: env.step(11), lambda: env.step(None), lambda: env.reset(seed=-1):
            with pytest.raises(UsageError):
                misuse()
        env.send_step(GOOD)
        with pytest.raises(UsageError, match="still open"):
            env.send_step(GOOD)
        assert env.reset()[0] == 1
    with pytest.raises(UsageError, match="closed"):
        env.reset()


@both_ways
def test_any_series_of_calls_is_carried_out_or_refused_as_the_state_demands(lane):
    with launch(MOODY, lane=lane) as env:
        running, due, steps = False, None, 0
        for call in np.random.default_rng(0).choice(["reset", "step", "end", "receive", "receive"], 400):
            if call == "reset":
                env.send_reset()
                due = call
            elif call == "receive" and due:
                result = env.receive()
                assert due != "step" or result[0] == steps
                running, due = due != "end", None
            elif call == "receive":
                with pytest.raises(UsageError, match="nothing to receive"):
                    env.receive()
            elif running and not due:
                env.send_step(GOOD if call == "step" else END)
                due, steps = call, steps + 1
            else:
                with pytest.raises(UsageError, match="still open" if due else "No episode"):
                    env.send_step(GOOD)


@both_ways
def test_a_reset_works_after_an_interrupt_at_any_moment(lane, monkeypatch):
    monkeypatch.setattr("stepwire.client.env.ABANDON_SECONDS", 0.01)

    def interrupt_at(moment):
        lines = itertools.count()

        def trace(frame, event, argument):
            if event == "line" and "stepwire" in frame.f_globals["__name__"] and next(lines) == moment:
                raise KeyboardInterrupt
            return trace

        return trace

    with launch(MOODY, lane=lane) as env:
        for moment in range(200):
            assert env.reset(seed=moment)[1]["seed"] == moment
            sys.settrace(interrupt_at(moment))
            with contextlib.suppress(KeyboardInterrupt):
                env.step(GOOD)
            sys.settrace(None)


@pytest.mark.parametrize(
    ("attempt", "reason"),
    [
        (lambda: launch("CartPol-v1"), "^Unknown environment.*Did you mean CartPole-v1"),
        (lambda: launch(Moody), "by a string"),
        (lambda: launch(MOODY, step_timeot=1), "Did you mean step_timeout"),
        (lambda: launch(MOODY, step_timeout="1s"), "seconds"),
        (lambda: launch(MOODY, env_args={"size": object()}), "cannot be passed"),
        (lambda: launch("exec:"), "needs a command"),
        (lambda: launch("exec:'"), "quotation"),
        (lambda: launch("exec:./no-such-simulator"), "Cannot run"),
        (lambda: connect("localhost:5555"), "not an endpoint"),
        (lambda: connect(f"listen:{ANY_PORT}", env_args={"a": 1}), "cannot reach"),
        (lambda: launch_vector(f"listen:{ANY_PORT}", 2), "one simulator"),
        (lambda: launch_vector([MOODY, "grid-5x6"], 1), "other spaces"),
    ],
)
def test_a_mistake_in_opening_is_explained(attempt, reason):
    with pytest.raises(UsageError, match=reason):
        attempt()


def test_arguments_go_only_to_the_simulators_that_take_them():
    with serving() as endpoint:
        launched, dialled = start_envs([MOODY, endpoint], env_args={"size": 3})
        with launched, dialled:
            assert [env.observation_space.shape for env in (launched, dialled)] == [(3,), (1,)]


def test_too_few_open_files_are_explained_and_the_remedy_works():
    def start(limit):
        code = 'from stepwire.client import *; launch_vector("grid-5x6", 4, processes=4)'
        script = f"ulimit -n {limit}; {sys.executable} -c '{code}'"
        return subprocess.run(script, shell=True, capture_output=True, text=True)

    advised = re.search(r"ulimit -n (\d+)", start(30).stderr.splitlines()[-1])[1]
    assert start(advised).returncode == 0


def test_a_plain_rep_server_is_enough_and_an_ignored_seed_is_pointed_out(caplog):
    reply = {"observation": 3, "reward": 212, "terminated": 0, "truncated": 1.0, "info": []}
    with foreign(lambda request: reply) as endpoint, connect(endpoint) as env:
        env.reset(seed=0)
        assert data_equivalence(env.step(1), (np.float32([3]), 212.0, False, True, {}))
    assert "seed" in caplog.text


def test_a_request_above_the_servers_limit_is_not_sent():
    with foreign(lambda request: {"observation": 0}, max_bytes=200) as endpoint, connect(endpoint) as env:
        with pytest.raises(ValueError, match="limit of 200"):
            env.reset(options={"map": "x" * 200})
        assert env.reset()[0] == 0


@both_ways
def test_wait_any_gives_those_that_have_answered(lane):
    paused, quick, unasked = envs = start_envs([MOODY] * 3, lane=lane)
    with paused, quick, unasked:
        for env in envs:
            env.reset()
        os.kill(paused.pid, signal.SIGSTOP)
        eventually(lambda: psutil.Process(paused.pid).status() == psutil.STATUS_STOPPED)
        paused.send_step(GOOD)
        for _ in range(3):
            quick.send_step(GOOD)
            assert wait_any(envs) == [quick]
            quick.receive()
        assert wait_any(envs, 0.01) == []
        os.kill(paused.pid, signal.SIGKILL)
        assert wait_any(envs) == [paused]


def _use_own_simulator(inherited):
    inherited.close()
    with launch(MOODY, lane=False) as env:
        env.reset()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_has_its_own_sockets_and_leaves_its_parents_alone():
    with launch(MOODY, lane=False) as env:
        env.reset()
        fork = multiprocessing.get_context("fork").Process(target=_use_own_simulator, args=(env,))
        fork.start()
        fork.join(60)
        assert fork.exitcode == 0
        assert env.step(GOOD)[0] == 1
