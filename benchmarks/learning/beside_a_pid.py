"""Seven plants of TargetGym: python -m benchmarks.learning.beside_a_pid [WAY...] [--plant PLANT]

The ways are `guarded`, `track-alone`, `sac` and `sac-correcting`. Each is judged on TargetGym's seeds 0 to 9.
`target-gym` needs a gymnasium below 1.4, so install it in an environment of its own.
"""

import argparse
import os
import statistics
from functools import partial

import gymnasium
import numpy as np

from benchmarks.learning.control_suite import acting, play
from benchmarks.learning.results import once, stored
from benchmarks.learning.target_gym_plants import PLANTS, RECORDED, Plant, pid_of

STEPS, SEEDS = 20_000, {"guarded": 5, "track-alone": 1, "sac": 1, "sac-correcting": 1}
FIRST_SEED = 300


class Corrected(gymnasium.Wrapper):
    """The action is added to the PID's, by up to a fifth of the range. The PID's action is observed too."""

    def __init__(self, plant, pid):
        super().__init__(plant)
        self.make_pid, size = pid, plant.observation_space.shape[0] + plant.action_space.shape[0]
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,))

    def seen(self, observation):
        self.proposal = self.pid(observation)
        return np.float32([*observation, *self.proposal])

    def reset(self, **keywords):
        self.pid = self.make_pid()
        return self.seen(self.env.reset(**keywords)[0]), {}

    def step(self, action):
        observation, *rest = self.env.step(np.clip(self.proposal + 0.4 * np.asarray(action), -1, 1))
        return self.seen(observation), *rest


def pid_acting(pid):
    instances = []
    return lambda seen, first: (
        (instances.append(pid()) if first else None) or np.clip(instances[-1](seen), -1, 1)
    )


def trial(way, plant, seed):
    env, judge, pid = Plant(plant), Plant(plant), pid_of(plant)
    if way.startswith("sac"):
        from benchmarks.learning.continuous_race import rltools_learner

        os.environ["RL_TOOLS_IGNORE_TORCH_WARNING"] = "1"  # TargetGym may load torch, but never uses it.
        wrapped = partial(Corrected, pid=pid) if way == "sac-correcting" else lambda plant: plant
        learn, policy = rltools_learner(f"{way}{plant}", seed, lambda: wrapped(env))
        learn(STEPS)
        result, figures = play(policy(), wrapped(judge), seed=0), {}
    else:
        import stepwire

        agent = stepwire.SarsaP(env.observation_space, env.action_space, seed=seed)
        stepwire.train(agent, env, steps=STEPS, track=env.tracks, baseline=pid if way == "guarded" else None)
        result, figures = play(acting(agent), judge, seed=0), agent.frozen().in_control()
        figures = {"champion": figures["controller"]}
    if way == "guarded":
        # What the PID would have earned in the very same episodes.
        twin = Plant(plant)
        for each in env.seeds:
            play(pid_acting(pid), twin, episodes=1, seed=each)
        figures |= {"learning": round(sum(env.returns) / sum(twin.returns), 3), "pid_trips": twin.trips}
        figures |= {"travel": round(result["move"] / play(pid_acting(pid), twin, seed=0)["move"], 2)}
    return {"return": result["return"], "trips": env.trips, **figures}


def report():
    for plant in PLANTS:
        pid, mpc = (statistics.fmean(RECORDED[plant][f"{name}_returns"]) for name in ("pid", "mpc"))
        print(f"{plant}: PID {pid:.1f}, MPC {mpc:.1f}")
        for way in SEEDS:
            if runs := [each for each in stored("pid") if (each["way"], each["plant"]) == (way, plant)]:
                mean = statistics.fmean(run["return"] for run in runs)
                columns = {name: [run[name] for run in runs] for name in list(runs[0])[3:]}
                print(f"  {way}: {mean:.1f}, {(mean - pid) / (mpc - pid):.0%} of the way; {columns}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", metavar="|".join(SEEDS))
    parser.add_argument("--plant", choices=PLANTS, action="append")
    parser.add_argument("--seed", type=int, action="append")
    options = parser.parse_args()
    for way in options.ways:
        for plant in options.plant or PLANTS:
            for seed in options.seed or range(FIRST_SEED, FIRST_SEED + SEEDS[way]):
                key = {"way": way, "plant": plant, "seed": seed}
                once("pid", partial(trial, **key), **key)
    report()


if __name__ == "__main__":
    main()
