"""TargetGym's plants as Gymnasium environments, stepped as its `runners.rollout` steps them."""

import json
import os
import warnings
from pathlib import Path

import gymnasium
import numpy as np

os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")
with warnings.catch_warnings(action="ignore"):
    import jax
    import target_gym
    from target_gym import registry
    from target_gym.runners import runners

PLANTS = ("first_order", "cstr", "four_tank", "ph_neutralization", "distillation", "wind_turbine", "battery")
RECORDED = json.loads((Path(target_gym.__file__).parent / "data/baseline_returns.json").read_text())


class Plant(gymnasium.Env):
    """It keeps the return of each episode, and counts the trips."""

    def __init__(self, name):
        about = registry.get(name)
        self.inner, self.params = about.make_env(), about.make_test_params()
        self.spec = gymnasium.envs.registration.EnvSpec(
            name, max_episode_steps=int(self.params.max_steps_in_episode)
        )
        self._step = jax.jit(
            lambda key, state, action: self.inner.step_env(key, state, action, self.params)[:4]
        )
        self._reset = jax.jit(lambda key: self.inner.reset_env(key, self.params))
        low, high = runners._action_bounds(self.inner, self.params)
        self.action_space = gymnasium.spaces.Box(np.float32(low), np.float32(high))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.reset(seed=0)[0].shape)
        pairs = zip(np.ravel(self.inner.obs_value_index), np.ravel(self.inner.obs_target_index), strict=True)
        self.tracks = [f"observation[{sensor}]=observation[{goal}]" for sensor, goal in pairs]
        self.seeds, self.returns, self.trips = [], [], 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seed = int(self.np_random.integers(2**31)) if seed is None else seed
        self.key, self.age, self.earned = jax.random.PRNGKey(self.seed), 0, 0.0
        observation, self.state = self._reset(self.key)
        return np.array(observation), {}

    def step(self, action):
        observation, self.state, reward, tripped = self._step(self.key, self.state, np.float32(action))
        self.age, self.earned = self.age + 1, self.earned + float(reward)
        over = self.age == self.params.max_steps_in_episode
        tripped = bool(tripped) and not over
        if tripped or over:
            self.seeds, self.returns, self.trips = (
                [*self.seeds, self.seed],
                [*self.returns, self.earned],
                self.trips + tripped,
            )
        return np.array(observation), float(reward), tripped, over, {}


def pid_of(name):
    class PID:
        def __init__(self):
            self.policy = runners.baseline_policy(registry.get(name), "pid")

        def __call__(self, observation):
            return self.policy(observation)

    return PID
