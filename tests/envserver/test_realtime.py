"""These hold however late the machine makes either side: they check the books, not the clock."""

import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from stepwire.client import connect
from stepwire_protocol.errors import StepFault
from tests.wire import eventually, serve_command

FALLBACK, PUSH = 0, 1


class Ledger(gymnasium.Env):
    """Observes how often it has had each action. Ends or fails after as many steps as `options` say."""

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.counts, self.options = np.zeros(2, np.float32), options or {}
        return self.counts, {}

    def step(self, action):
        self.counts[action] += 1
        if self.counts.sum() == self.options.get("fail"):
            raise OSError("sensor offline")
        if self.counts.sum() == self.options.get("mark"):
            open(self.options["file"], "w").close()  # noqa: PTH123
        return self.counts, 1.0, self.counts.sum() == self.options.get("end"), False, {}


@pytest.fixture(scope="module")
def endpoint():
    with serve_command(f"{__file__}:Ledger", "--period", "2ms", "--fallback", FALLBACK) as server:
        yield server.endpoint


@pytest.fixture(params=[True, False], ids=["lane", "zeromq"])
def env(endpoint, request):
    with connect(endpoint, lane=request.param) as env:
        yield env


def reset_and_dawdle(env, tmp_path, ticks, **options):
    env.reset(options={"mark": ticks, "file": str(tmp_path / "mark"), **options})
    eventually((tmp_path / "mark").exists)


def test_each_reply_says_what_really_happened(env):
    assert env.hello.period == 0.002
    before, _ = env.reset()
    applied = set()
    for number in range(2000):
        time.sleep(0.01 if number % 10 == 9 else 0)
        after, reward, _, _, info = env.step(PUSH)
        assert (after - before).tolist() == [info["missed"], info["ticks"] - info["missed"]]
        assert reward == info["ticks"]
        assert info["applied_action"] == (FALLBACK if info["missed"] else PUSH)
        assert info["latency"] > 0
        applied.add(info["applied_action"])
        before = after
        if number > 50 and len(applied) == 2:
            return
    pytest.fail(f"only {applied} was ever applied")


def test_a_stale_action_is_discarded(env, tmp_path):
    reset_and_dawdle(env, tmp_path, 5)
    observation, _, _, _, info = env.step(PUSH)
    assert observation[PUSH] == 0
    assert observation[FALLBACK] == info["ticks"] >= 5


def test_an_episode_that_ends_unwatched_stops_at_its_true_end(env, tmp_path):
    reset_and_dawdle(env, tmp_path, 3, end=3)
    time.sleep(0.02)
    observation, reward, terminated, _, info = env.step(PUSH)
    assert (observation.tolist(), reward, terminated, info["ticks"]) == ([3, 0], 3, True, 3)


def test_a_failure_between_requests_reaches_the_next_one(env):
    env.reset(options={"fail": 1})
    time.sleep(0.02)
    with pytest.raises(StepFault, match="sensor offline"):
        env.step(PUSH)
    env.reset()
    assert env.step(PUSH)[1] >= 1


def test_the_fallback_goes_on_when_the_agent_has_left(env, tmp_path):
    env.reset(options={"mark": 100, "file": str(tmp_path / "mark")})
    env.close()
    eventually((tmp_path / "mark").exists)


def test_the_simulator_runs_no_faster_than_its_period(env):
    began = time.monotonic()
    env.reset()
    ticks = sum(env.step(PUSH)[4]["ticks"] for _ in range(30))
    assert time.monotonic() - began >= ticks * env.hello.period


def test_hold_keeps_the_last_action_and_invents_none():
    with (
        serve_command(f"{__file__}:Ledger", "--period", "2ms", "--fallback", "hold") as server,
        connect(server.endpoint) as env,
    ):
        for action in (PUSH, FALLBACK):
            env.reset()
            time.sleep(0.02)
            assert env.step(action)[0].sum() == 1
            time.sleep(0.05)
            counts, _, _, _, info = env.step(action)
            assert (counts[1 - action], counts[action], info["applied_action"]) == (
                0,
                1 + info["ticks"],
                action,
            )
