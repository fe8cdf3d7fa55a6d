"""Simulators that are forked from one process are as separate as those that start by themselves."""

import contextlib
import os
import signal
import sys

import numpy as np
import psutil
import pytest

from stepwire.client import launch_vector
from stepwire_protocol.errors import SimulatorLost, UsageError
from tests.wire import CRASH, GOOD, MOODY, eventually, gone, running

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks them.")
DICE = """
import os, random, gymnasium, numpy as np

class Dice(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1e9, (4,), float), gymnasium.spaces.Discrete(2)
    drawn_at_import = np.random.random()

    def reset(self, *, seed=None, options=None):
        return np.array([self.drawn_at_import, random.random(), self.np_random.random(), os.getpgrp()]), {}

    def close(self):
        open(f"{os.path.dirname(__file__)}/{os.getpid()}.closed", "w").close()
"""


@pytest.fixture
def dice(tmp_path):
    (tmp_path / "dice.py").write_text(DICE)
    return f"{tmp_path}/dice.py:Dice"


def closed(folder):
    return {int(path.stem) for path in folder.glob("*.closed")}


def test_each_draws_its_own_numbers_and_closes_and_nothing_is_left(dice, tmp_path):
    files = psutil.Process().num_fds()
    with contextlib.closing(launch_vector(dice, 3)) as envs:
        pids = envs.pids
        (parent,) = {psutil.Process(pid).ppid() for pid in pids}
        assert parent != os.getpid()
        assert len(np.unique(envs.reset()[0])) == 12
    assert closed(tmp_path) == set(pids)
    eventually(lambda: not any(map(psutil.pid_exists, [parent, *pids])))
    eventually(lambda: psutil.Process().num_fds() <= files)


def test_a_crash_is_reported_with_its_status_and_words_and_spares_the_others():
    with contextlib.closing(launch_vector(MOODY, 3)) as envs:
        envs.reset()
        first, second, third = envs.pids
        with pytest.raises(SimulatorLost, match=r"status 7.*the boiler has burst"):
            envs.step([GOOD, CRASH, GOOD])
        assert envs.reset()[0].tolist() == [[1], [0], [1]]
        assert envs.pids[::2] == [first, third] and gone(second)
        os.kill(first, signal.SIGKILL)
        with pytest.raises(SimulatorLost, match="signal 9"):
            envs.step([GOOD] * 3)


def test_they_outlive_their_parent_and_still_close(dice, tmp_path):
    with contextlib.closing(launch_vector(dice, 3)) as envs:
        pids, parent = envs.pids, psutil.Process(envs.pids[0]).parent()
        parent.kill()
        eventually(lambda: gone(parent.pid))
        envs.reset()
        assert envs.pids == pids
    assert closed(tmp_path) == set(pids)


def test_they_close_when_the_agent_is_killed(dice, tmp_path):
    script = f"import stepwire; envs = stepwire.launch_vector({dice!r}, 3); print(*envs.pids); input()"
    with running("-u", "-c", script, stdin=-1) as agent:
        pids = set(map(int, agent.stdout.readline().split()))
        family = [child.pid for child in psutil.Process(agent.pid).children(recursive=True)]
    eventually(lambda: all(map(gone, family)))
    assert closed(tmp_path) == pids and len(pids) == 3


def test_a_wrong_name_is_reported_as_for_one():
    with pytest.raises(UsageError, match="CartPole"):
        launch_vector("CartPol-v1", 3, processes=3)
