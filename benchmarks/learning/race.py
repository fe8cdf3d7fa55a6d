"""Steps and seconds to solve four tasks: python -m benchmarks.learning.race [STAGE...] [--task TASK]

The stages are `stepwire`, `peers`, `stays` (train on to four times the steps), `ablation` and `report`.
"""

import argparse
import math
import statistics
from functools import partial
from pathlib import Path

import gymnasium

import stepwire
from benchmarks.learning.results import FOLDER, once, stored
from stepwire.pictures.canvas import COLOURS, drawing

# The threshold, and the steps after which one of our trials has failed.
TASKS = {
    "CartPole-v1": (475, 50_000),
    "Acrobot-v1": (-100, 50_000),
    "MountainCar-v0": (-110, 100_000),
    "LunarLander-v3": (200, 100_000),
}
SEEDS = range(200, 210)
PEER_SEEDS = {"ppo": range(10), "dqn": range(3)}
CHECK_EVERY = 2500
LEARNERS = {"sarsa-p": "Stepwire", "sarsa": "Stepwire without look-ahead", "ppo": "PPO", "dqn": "DQN"}


def solve(learner, env, task, seed):
    threshold, budget = TASKS[task]
    agent = learner(env.observation_space, env.action_space, seed=seed)
    curve = []

    def note(row):
        if row["eval_return"] is not None:
            curve.append([row["steps"], round(row["seconds"], 3), round(row["eval_return"], 1)])

    checks = {"eval_env": gymnasium.make(task), "eval_every": CHECK_EVERY, "stop_at": threshold}
    stepwire.train(agent, env, steps=budget, callback=note, **checks)
    agent.save(FOLDER / f"{agent.algo}-{task}-{seed}.safetensors")
    return {"curve": curve}


def solve_over_the_wire(task, seed):
    with stepwire.launch(task) as env:
        return solve(stepwire.SarsaP, env, task, seed)


def train_on(task, seed):
    agent = stepwire.load(FOLDER / f"sarsa-p-{task}-{seed}.safetensors")
    stepwire.train(agent, gymnasium.make(task), steps=3 * agent.steps)
    final = stepwire.evaluate(agent, gymnasium.make(task), episodes=20, seed=seed + 5000)["mean_return"]
    return {"steps": agent.steps, "final": round(final, 1)}


def peer_curve(algo, task, seed):
    from benchmarks.learning.peer import learning_curve

    return {"curve": learning_curve(algo, task, TASKS[task][0], seed, CHECK_EVERY)}


def run(stage, task):
    if stage == "peers":
        for algo, seeds in PEER_SEEDS.items():
            # PPO takes all its time on the lander, and three such trials show that.
            for seed in seeds[:3] if task == "LunarLander-v3" else seeds:
                once("race", partial(peer_curve, algo, task, seed), learner=algo, task=task, seed=seed)
        return
    for seed in SEEDS:
        key = {"task": task, "seed": seed}
        if stage == "stepwire":
            once("race", partial(solve_over_the_wire, task, seed), learner="sarsa-p", **key)
        elif stage == "stays":
            once("stays", partial(train_on, task, seed), **key)
        else:
            env = gymnasium.make(task)
            once("race", partial(solve, stepwire.Sarsa, env, task, seed), learner="sarsa", **key)


def curves_of(learner, task):
    return [each["curve"] for each in stored("race") if (each["learner"], each["task"]) == (learner, task)]


def median_to_solve(curves, threshold):
    """Median steps and seconds, a failed trial counting as endless, and the number solved."""
    ends = [curve[-1][:2] if curve[-1][2] >= threshold else [math.inf] * 2 for curve in curves]
    return *map(statistics.median, zip(*ends, strict=True)), sum(end[0] < math.inf for end in ends)


def report(picture):
    with drawing(picture) as figure:
        figure.set_size_inches(11, 3.2)
        for axes, (task, (threshold, _)) in zip(figure.subplots(1, len(TASKS)), TASKS.items(), strict=True):
            for colour, (learner, name) in zip(COLOURS, LEARNERS.items(), strict=False):
                if curves := curves_of(learner, task):
                    steps, seconds, solved = median_to_solve(curves, threshold)
                    print(
                        f"{task}, {name}: {steps:,.0f} steps, {seconds:.2f} s, solved {solved}/{len(curves)}"
                    )
                    # A trial that has stopped keeps its last return.
                    longest = max(curves, key=len)
                    returns = [
                        statistics.median(each[: k + 1][-1][2] for each in curves)
                        for k in range(len(longest))
                    ]
                    axes.plot([check[0] / 1000 for check in longest], returns, color=colour, label=name)
            finals = [each["final"] for each in stored("stays") if each["task"] == task]
            kept = sum(final >= threshold - 0.1 * abs(threshold) for final in finals)
            print(f"{task} at four times the steps: {kept} of {len(finals)} within 10%; {finals}")
            axes.axhline(threshold, color="grey", linestyle=":")
            axes.set(title=task, xscale="log", xlabel="thousands of steps")
            axes.set_xticks([3, 10, 30, 100], ["3", "10", "30", "100"])
            axes.minorticks_off()
            axes.set_ylim(bottom=max(axes.get_ylim()[0], -520))
        figure.axes[0].set_ylabel("median greedy return")
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", default=["stepwire", "peers", "stays", "ablation", "report"])
    parser.add_argument("--task", choices=TASKS, action="append")
    parser.add_argument("--out", type=Path, default=FOLDER / "race.png")
    options = parser.parse_args()
    for stage in options.stages:
        if stage == "report":
            report(options.out)
        else:
            for task in options.task or TASKS:
                run(stage, task)


if __name__ == "__main__":
    main()
