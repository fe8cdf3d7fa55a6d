"""Challengers that are bad on purpose, or only equal: python -m benchmarks.learning.false_promotions

Each is a learner that learns nothing and always proposes the same correction to the heat exchanger's PI.
"""

import numpy as np

import stepwire
from stepwire_envserver.tasks.heat_exchanger import HeatExchanger

RUNS, STEPS = 100, 8000


class Equal(stepwire.Learner):
    def build(self):
        pass

    def learn(self, step, trace):
        pass

    def values_at(self, row):
        return -np.abs(self.actions.table[:, 0])


class Bad(Equal):
    """It works against the PI."""

    def values_at(self, row):
        return self.actions.table[:, 0] * (row[0] - row[1])


if __name__ == "__main__":
    for learner in (Bad, Equal):
        promoted = tried = 0
        for seed in range(RUNS):
            env = HeatExchanger()
            agent = learner(env.observation_space, env.action_space, seed=seed)
            stepwire.train(agent, env, steps=STEPS, track="none", limit="none")
            standings = agent.guarded.referee.record.standings
            promoted, tried = promoted + (standings.promotions > 0), tried + standings.entered
        print(
            f"{learner.__name__}: promoted in {promoted} of {RUNS} runs, with {tried} challengers", flush=True
        )
