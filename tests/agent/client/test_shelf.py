"""Large observations are written straight into the batch, and nobody can tell."""

import contextlib
import sys

import gymnasium
import numpy as np
import pytest

from stepwire.client import launch_vector
from stepwire_protocol.errors import SimulatorLost, StepFault
from tests.wire import CRASH, GOOD, HUGE_INFO, MOODY, NAN, RAISE

SHAPE = (61, 67, 3)


class Snow(gymnasium.Env):
    """Draws every picture into one buffer. Its info and its rendering are as large as an observation."""

    observation_space = gymnasium.spaces.Box(0, 255, SHAPE, np.uint8)
    action_space = gymnasium.spaces.Discrete(2)
    render_mode = "rgb_array"

    def __init__(self):
        self.buffer = np.zeros(SHAPE, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        self.buffer[:] = self.np_random.integers(256, size=SHAPE)
        return self.buffer, float(action), self.np_random.random() < 0.1, False, {"raw": bytes(~self.buffer)}

    def render(self):
        return self.buffer // 2


@pytest.mark.parametrize("processes", [1, 2, 3])
def test_batches_equal_gymnasiums_whatever_the_caller_keeps_or_overwrites(processes):
    local, chance, kept = gymnasium.vector.SyncVectorEnv([Snow] * 3), np.random.default_rng(processes), []
    with contextlib.closing(launch_vector(f"{__file__}:Snow", 3, processes=processes)) as envs:
        ours, theirs = envs.reset(seed=0)[0], local.reset(seed=0)[0]
        assert ours.flags.c_contiguous and ours.flags.owndata == (sys.platform != "linux")
        for _ in range(300):
            assert np.array_equal(ours, theirs)
            if chance.random() < 0.5:
                ours[...] = theirs[...] = 7
            if chance.random() < 0.3:
                kept.append((ours[1, 5], theirs[1, 5]))
            if chance.random() < 0.2:
                assert np.array_equal(envs.render(), local.render())
            mask, actions = chance.random(3) < 0.4, chance.integers(2, size=3)
            if chance.random() < 0.4 and mask.any():
                ours, theirs = (each.reset(options={"reset_mask": mask})[0] for each in (envs, local))
            else:
                ours, theirs = (each.step(actions)[0] for each in (envs, local))
            assert all(np.array_equal(*pair) for pair in kept)
            if chance.random() < 0.05:
                kept.clear()
    assert np.array_equal(ours, theirs)


def test_a_batch_outlasts_faults_and_a_restarted_simulator_rejoins():
    with contextlib.closing(launch_vector(MOODY, 2, env_args={"size": 5000})) as envs:
        envs.reset()
        first = envs.step([GOOD, HUGE_INFO])[0]
        for action, fault in (RAISE, StepFault), (NAN, StepFault), (CRASH, SimulatorLost):
            with pytest.raises(fault):
                envs.step([action, GOOD])
            envs.reset()
        assert (envs.step([GOOD, GOOD])[0] == [[1], [5]]).all()
    assert (first == 1).all()
