"""Steps and seconds to solve two continuous tasks: python -m benchmarks.learning.continuous_race [LEARNER...]

With `--smooth`, it compares how far the greedy policies move their actuators instead.
Each learner has a process of its own, since RLtools' BLAS and torch cannot share one.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import time
from functools import partial

from gymnasium.wrappers import RescaleAction

from benchmarks.learning.control_suite import acting, make, play
from benchmarks.learning.results import once, stored

# The threshold, the steps between checks, and the most steps.
TASKS = {"Pendulum-v1": (-200, 250, 10_000), "LunarLanderContinuous-v3": (200, 1250, 50_000)}
SMOOTH = {"Pendulum-v1": 10_000, "cartpole-swingup": 25_000, "reacher-easy": 25_000}
SEEDS = {"stepwire": 5, "sbx-crossq": 3, "rltools-sac": 3, "sbx-sac": 3, "sb3-sac": 3}
SECONDS_ALLOWED = 120
FIRST_SEED = 300


def stepwire_learner(task, seed):
    """Returns a function that learns for so many more steps, and one that gives the greedy policy."""
    import stepwire

    env = make(task)
    agent = stepwire.SarsaP(env.observation_space, env.action_space, seed=seed)
    agent.rehearse()
    action = agent.start(*env.reset(seed=seed))

    def learn(steps):
        nonlocal action
        for _ in range(steps):
            if (action := agent.step(*env.step(action))) is None:
                action = agent.start(*env.reset())

    return learn, partial(acting, agent)


def baselines_learner(name, task, seed):
    """With the library's defaults, and RL Zoo's learning rate for the pendulum."""
    import torch

    torch.set_num_threads(1)
    if name == "sb3-sac":
        from stable_baselines3 import SAC as algorithm
    else:
        import sbx

        algorithm = sbx.CrossQ if name == "sbx-crossq" else sbx.SAC
    # CrossQ's own critics are wider, and too slow on one core to get far on the lander.
    widths = {"net_arch": [256, 256]}
    model = algorithm(
        "MlpPolicy", make(task), seed=seed, learning_rate=1e-3, policy_kwargs=widths, device="cpu"
    )
    return (
        lambda steps: model.learn(steps, reset_num_timesteps=False),
        lambda: lambda seen, first: model.predict(seen, deterministic=True)[0],
    )


def rltools_learner(task, seed, factory=None):
    import numpy as np
    import rltools

    def scaled():
        env = RescaleAction((factory or partial(make, task))(), np.float32(-1), np.float32(1))
        env.reset(seed=seed)
        return env

    space, name = (factory or partial(make, task))().action_space, "".join(filter(str.isalnum, task))
    state = rltools.SAC(scaled, enable_evaluation=False, interface_name=name, STEP_LIMIT=50_000).State(seed)

    def act(seen, first):
        return space.low + (np.clip(state.action(seen), -1, 1) + 1) / 2 * (space.high - space.low)

    return lambda steps: [state.step() for _ in range(steps)], lambda: act


def learner(name, task, seed):
    if name == "stepwire":
        return stepwire_learner(task, seed)
    return rltools_learner(task, seed) if name == "rltools-sac" else baselines_learner(name, task, seed)


def solve(name, task, seed):
    threshold, every, budget = TASKS[task]
    (learn, policy), env, curve, seconds = learner(name, task, seed), make(task), [], 0.0
    for steps in range(every, budget + 1, every):
        began = time.process_time()
        learn(every)
        seconds += time.process_time() - began
        curve.append([steps, round(seconds, 2), play(policy(), env)["return"]])
        if curve[-1][2] >= threshold or seconds > SECONDS_ALLOWED:
            break
    return {"curve": curve}


def smoothness(name, task, seed):
    learn, policy = learner(name, task, seed)
    learn(SMOOTH[task])
    return play(policy(), make(task))


def report():
    for task, (threshold, *_) in TASKS.items():
        for name in SEEDS:
            ends = [
                each["curve"][-1]
                for each in stored("continuous")
                if (each["learner"], each["task"]) == (name, task)
            ]
            solved = [end[:2] if end[2] >= threshold else [math.inf] * 2 for end in ends]
            medians = [statistics.median(column) for column in zip(*solved, strict=True)]
            print(f"{task}, {name}: median steps and seconds {medians}, from {ends}")
    for each in stored("smooth"):
        print(each)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learners", nargs="*", metavar="|".join(SEEDS))
    parser.add_argument("--smooth", action="store_true")
    parser.add_argument("--task", action="append")
    parser.add_argument("--seeds", type=int)
    options = parser.parse_args()
    if len(options.learners) != 1:
        one_core = os.environ | {"OMP_NUM_THREADS": "1", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false"}
        for name in options.learners or (["stepwire", "sbx-sac"] if options.smooth else SEEDS):
            words = [word for word in sys.argv[1:] if word not in SEEDS]
            subprocess.run([sys.executable, "-m", __spec__.name, name, *words], env=one_core, check=True)
        report()
        return
    (name,), (table, measure) = (
        options.learners,
        ("smooth", smoothness) if options.smooth else ("continuous", solve),
    )
    for task in options.task or (SMOOTH if options.smooth else TASKS):
        for seed in range(FIRST_SEED, FIRST_SEED + (options.seeds or (1 if options.smooth else SEEDS[name]))):
            once(table, partial(measure, name, task, seed), learner=name, task=task, seed=seed)


if __name__ == "__main__":
    main()
