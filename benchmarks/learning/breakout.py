"""MinAtar Breakout for equal processor time, beside Stable-Baselines3's DQN.

python -m benchmarks.learning.breakout [--seconds 90]
"""

import argparse
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import torch
from minatar.gym import BaseEnv
from stable_baselines3 import DQN
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import stepwire
from benchmarks.learning.results import FOLDER, once
from stepwire.pictures.canvas import COLOURS, drawing

CHECKS, CHUNK, SEED = 6, 200, 100


def breakout():
    return gymnasium.wrappers.TimeLimit(BaseEnv("breakout", use_minimal_action_set=True), 2000)


class Convolution(BaseFeaturesExtractor):
    """The network of the MinAtar paper's DQN."""

    def __init__(self, space):
        super().__init__(space, 16 * 8 * 8)
        self.layer = torch.nn.Conv2d(space.shape[-1], 16, 3)

    def forward(self, images):
        return self.layer(images.permute(0, 3, 1, 2)).relu().flatten(1)


def peer():
    network = {"features_extractor_class": Convolution, "net_arch": [128]}
    model = DQN(
        "MlpPolicy", breakout(), learning_rate=2.5e-4, buffer_size=100_000, learning_starts=5000,
        target_update_interval=1000, policy_kwargs=network, seed=SEED, device="cpu",
    )  # fmt: skip
    model.exploration_schedule = lambda _: max(0.1, 1 - model.num_timesteps / 20_000)
    return (
        lambda: model.learn(CHUNK, reset_num_timesteps=False),
        lambda observation: int(model.predict(observation, deterministic=True)[0]),
    )


def ours(learner, **settings):
    env = breakout()
    agent = learner(env.observation_space, env.action_space, seed=SEED, **settings)
    action = agent.start(*env.reset(seed=SEED))

    def learn():
        nonlocal action
        for _ in range(CHUNK):
            if (action := agent.step(*env.step(action))) is None:
                action = agent.start(*env.reset())

    return learn, lambda observation: int(agent.values(observation).argmax())


def greedy_return(choose, episodes=30):
    env, total = breakout(), 0.0
    for episode in range(episodes):
        observation, over = env.reset(seed=episode)[0], False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(choose(observation))
            total, over = total + reward, terminated or truncated
    return round(float(total) / episodes, 1)


def learning_curve(make, seconds):
    learn, choose = make()
    curve, steps = [], 0
    for elapsed in np.linspace(0, seconds, CHECKS + 1)[1:]:
        until = time.process_time() + seconds / CHECKS
        while time.process_time() < until:
            learn()
            steps += CHUNK
        curve.append([steps, float(elapsed), greedy_return(choose)])
    return {"curve": curve}


LEARNERS = {
    "default Sarsa-P": partial(ours, stepwire.SarsaP),
    "default Sarsa": partial(ours, stepwire.Sarsa),
    "streaming Sarsa(λ)": partial(ours, stepwire.SarsaLambda, preset="streaming"),
    "Stable-Baselines3 DQN": peer,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--out", type=Path, default=FOLDER / "breakout.png")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with drawing(options.out) as figure:
        figure.set_size_inches(7, 3.2)
        axes = figure.subplots()
        for colour, (name, make) in zip(COLOURS, LEARNERS.items(), strict=False):
            measure = partial(learning_curve, make, options.seconds)
            trial = once("breakout", measure, learner=name, seconds=options.seconds)
            steps, seconds, returns = zip(*trial["curve"], strict=True)
            print(f"{name}: {steps[-1] / seconds[-1]:,.0f} steps/s, returns {returns}")
            axes.plot(seconds, returns, color=colour, label=name)
        axes.set(title="MinAtar Breakout", xlabel="seconds of training", ylabel="greedy return", ylim=0)
        figure.legend(loc="outside right center")


if __name__ == "__main__":
    main()
