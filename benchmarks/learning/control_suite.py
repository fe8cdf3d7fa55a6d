"""Twelve DeepMind Control tasks at 25,000 steps: python -m benchmarks.learning.control_suite [--task TASK]

`--learner sarsa` is the same learner without its look-ahead.
"""

import argparse
import os
import statistics
import time
from functools import partial

import gymnasium
import numpy as np

from benchmarks.learning.results import once, stored

# BRO's return at 25,000 steps and at 50,000, as the authors of SimbaV2 published it.
TASKS = {
    "cartpole-balance": (995, 999),
    "cartpole-swingup": (848, 867),
    "pendulum-swingup": (649, 832),
    "acrobot-swingup": (19, 42),
    "ball_in_cup-catch": (702, 967),
    "reacher-easy": (711, 867),
    "reacher-hard": (368, 713),
    "finger-spin": (696, 937),
    "finger-turn_easy": (275, 493),
    "walker-walk": (747, 934),
    "cheetah-run": (228, 373),
    "hopper-stand": (3, 254),
}
SEEDS = (300, 301, 302)
STEPS = 25_000


class ControlTask(gymnasium.Env):
    """States, with no action repeat. It adds up the processor time that simulating takes."""

    def __init__(self, name):
        os.environ.setdefault("MUJOCO_GL", "disable")
        from dm_control import suite

        self.inner = suite.load(*name.split("-"), environment_kwargs={"flat_observation": True})
        actions = self.inner.action_spec()
        self.action_space = gymnasium.spaces.Box(np.float32(actions.minimum), np.float32(actions.maximum))
        shape = self.inner.observation_spec()["observations"].shape
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape)
        self.seconds = 0.0

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.inner.task.random.seed(seed)
        return np.float32(self.inner.reset().observation["observations"]), {}

    def step(self, action):
        began = time.process_time()
        step = self.inner.step(action)
        self.seconds += time.process_time() - began
        return np.float32(step.observation["observations"]), float(step.reward), False, step.last(), {}


def make(task):
    return ControlTask(task) if task in TASKS else gymnasium.make(task)


def play(act, env, episodes=10, seed=1_000_000):
    """The mean return, and the mean move of an actuator in a step, as a share of its range.

    `act` takes an observation, and whether it is an episode's first.
    """
    total, moves, span = 0.0, [], env.action_space.high - env.action_space.low
    for episode in range(episodes):
        observation, over, actions = env.reset(seed=seed + episode)[0], False, []
        while not over:
            actions.append(act(observation, not actions))
            observation, reward, terminated, truncated, _ = env.step(actions[-1])
            total, over = total + float(reward), terminated or truncated
        moves += list(np.abs(np.diff(actions, axis=0)).mean(axis=1) / span.mean()) or [0.0]
    return {"return": round(total / episodes, 1), "move": round(float(np.mean(moves)), 4)}


def acting(agent):
    policy = agent.frozen(replay=False)
    return lambda seen, first: policy.start(seen) if first else policy.step(seen, 0.0, False, False)


def trial(learner, task, seed, steps=STEPS, **settings):
    import stepwire
    from stepwire.learners import registry

    env = make(task)
    agent = registry.learner(learner)(env.observation_space, env.action_space, seed=seed, **settings)
    agent.rehearse()
    began = time.process_time()
    stepwire.train(agent, env, steps=steps)
    learning = time.process_time() - began - getattr(env, "seconds", 0)
    return play(acting(agent), make(task)) | {
        "ms": round(1000 * learning / steps, 2),
        "stored": agent.experience.replay.size,
    }


def report():
    for learner in dict.fromkeys(each["learner"] for each in stored("control")):
        means = []
        for task, published in TASKS.items():
            if runs := [
                each for each in stored("control") if (each["learner"], each["task"]) == (learner, task)
            ]:
                returns, ms = ([run[name] for run in runs] for name in ("return", "ms"))
                means.append(statistics.fmean(returns))
                print(f"{learner} {task}: {means[-1]:.0f} {returns}, {max(ms)} ms a step; BRO {published}")
        print(f"{learner}: mean {statistics.fmean(means):.0f} over {len(means)} tasks")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learner", default="sarsa-p")
    parser.add_argument("--task", choices=TASKS, action="append")
    parser.add_argument("--seed", type=int, action="append")
    options = parser.parse_args()
    for seed in options.seed or SEEDS:
        for task in options.task or TASKS:
            key = {"learner": options.learner, "task": task, "seed": seed}
            once("control", partial(trial, **key), **key)
    report()


if __name__ == "__main__":
    main()
