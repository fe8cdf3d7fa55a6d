"""Tasks with hidden state: python -m benchmarks.learning.memory [STAGE...] [--task TASK]

The stages are `final` (the stored run's default policy), `race` (until a threshold), `peers` and `report`.
"""

import argparse
import math
import statistics
import tempfile
import time
from functools import partial

import gymnasium
import numpy as np

from benchmarks.learning.results import once, stored

# On POPGym, the return that its authors published for PPO with a GRU after 15 million steps.
POPGYM = {
    "PositionOnlyCartPoleHard": 1.0,
    "NoisyPositionOnlyCartPoleEasy": 0.995,
    "NoisyPositionOnlyCartPoleMedium": 0.642,
    "NoisyPositionOnlyCartPoleHard": 0.390,
    "RepeatPreviousEasy": 1.0,
}
OWN = ("pendulum-angle", "wet-chicken-hidden")
SHORTER = {"PositionOnlyCartPoleHard": 20_000, "pendulum-angle": 20_000, "wet-chicken-hidden": 50_000}
RACED = ("PositionOnlyCartPoleHard", "NoisyPositionOnlyCartPoleEasy")
STEPS, SEEDS = 100_000, range(300, 305)
CHECK_EVERY, CHECK_EPISODES, SECONDS_ALLOWED, FRAMES = 2500, 20, 60, 8


def make(task):
    if task in OWN:
        from stepwire_envserver.loading import make_env

        return make_env(task, {})
    import popgym.envs

    return getattr(popgym.envs, task)()


def final(task, seed):
    import stepwire

    env = make(task)
    settings = {"gamma": env.metadata["gamma"]} if task in OWN else {}
    agent = stepwire.SarsaP(env.observation_space, env.action_space, seed=seed, **settings)
    with tempfile.TemporaryDirectory() as folder:
        stepwire.train(agent, env, steps=SHORTER.get(task, STEPS), out=f"{folder}/run")
        policy = stepwire.load(f"{folder}/run")
    played = stepwire.evaluate(policy, make(task), episodes=40 if task in OWN else 200, seed=seed + 5000)
    figures = {"return": round(played["mean_return"], 3), "shortest": min(played["lengths"])}
    return figures | {"history": policy.diagnostics()["history"]}


def curve_of(learn, score, task):
    curve, seconds = [], 0.0
    while seconds < SECONDS_ALLOWED and not (curve and curve[-1][2] >= 0.95 * POPGYM[task]):
        began = time.process_time()
        steps = learn()
        seconds += time.process_time() - began
        curve.append([steps, round(seconds, 2), round(score(), 3)])
    return {"curve": curve}


def race(task, seed):
    import stepwire

    env = make(task)
    agent = stepwire.SarsaP(env.observation_space, env.action_space, seed=seed)
    agent.rehearse()
    return curve_of(
        lambda: stepwire.train(agent, env, steps=CHECK_EVERY) and agent.steps,
        lambda: stepwire.evaluate(agent, make(task), episodes=CHECK_EPISODES)["mean_return"],
        task,
    )


def peer(name, task, seed):
    """RL Zoo's settings: RecurrentPPO's for CartPoleNoVel-v1, and DQN's for CartPole-v1."""
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

    torch.set_num_threads(1)

    def stacked():
        env = gymnasium.wrappers.FrameStackObservation(make(task), FRAMES)
        # Its rewards are 1/200 a step or less, where the settings expect 1.
        return gymnasium.wrappers.TransformReward(
            env, lambda reward: reward * env.unwrapped.max_episode_length
        )

    if name == "recurrent-ppo":
        env, judged = (
            VecNormalize(make_vec_env(partial(make, task), n, seed=seed), gamma=0.98) for n in (8, 10)
        )
        judged.training = judged.norm_reward = False
        policy = {"ortho_init": False, "activation_fn": torch.nn.ReLU, "lstm_hidden_size": 64}
        policy |= {"enable_critic_lstm": True, "net_arch": {"pi": [64], "vf": [64]}}
        settings = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
        model = RecurrentPPO(
            "MlpLstmPolicy", env, learning_rate=1e-3, policy_kwargs=policy, seed=seed, **settings
        )
    else:
        env, judged, policy = (
            make_vec_env(stacked, seed=seed),
            make_vec_env(stacked, 10),
            {"net_arch": [256, 256]},
        )
        settings = {"learning_rate": 2.3e-3, "batch_size": 64, "learning_starts": 1000, "train_freq": 256}
        settings |= {"gradient_steps": 128, "target_update_interval": 10, "exploration_final_eps": 0.04}
        model = DQN("MlpPolicy", env, exploration_fraction=0.16, policy_kwargs=policy, seed=seed, **settings)

    def score():
        if name == "recurrent-ppo":
            sync_envs_normalization(env, judged)
        mean = float(np.mean(evaluate_policy(model, judged, CHECK_EPISODES)[0]))
        return mean if name == "recurrent-ppo" else mean / make(task).max_episode_length

    return curve_of(lambda: model.learn(CHECK_EVERY, reset_num_timesteps=False).num_timesteps, score, task)


def report():
    for task in (*POPGYM, *OWN):
        if runs := [each for each in stored("memory") if each["task"] == task]:
            returns, lengths, shortest = (
                [each[name] for each in runs] for name in ("return", "history", "shortest")
            )
            print(f"{task}: {statistics.fmean(returns):.3f} {returns}, history {lengths}, lasting {shortest}")
    for task, name in dict.fromkeys((each["task"], each["learner"]) for each in stored("memory-race")):
        ends = [
            each["curve"][-1]
            for each in stored("memory-race")
            if (each["task"], each["learner"]) == (task, name)
        ]
        solved = [end[:2] if end[2] >= 0.95 * POPGYM[task] else [math.inf] * 2 for end in ends]
        medians = [statistics.median(column) for column in zip(*solved, strict=True)]
        print(f"{task}, {name}: {medians}, from {ends}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", default=["final", "race", "peers", "report"])
    parser.add_argument("--task", choices=[*POPGYM, *OWN], action="append")
    options = parser.parse_args()
    for stage in options.stages:
        if stage == "report":
            report()
            continue
        for task in options.task or ((*POPGYM, *OWN) if stage == "final" else RACED):
            if stage == "final":
                for seed in SEEDS:
                    once("memory", partial(final, task, seed), task=task, seed=seed)
            elif stage == "race":
                for seed in SEEDS:
                    once("memory-race", partial(race, task, seed), learner="stepwire", task=task, seed=seed)
            else:
                for name in ("recurrent-ppo", "stacked-dqn"):
                    for seed in SEEDS[:2]:
                        once(
                            "memory-race", partial(peer, name, task, seed), learner=name, task=task, seed=seed
                        )


if __name__ == "__main__":
    main()
