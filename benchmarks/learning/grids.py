"""The Sarsa-P paper's test of convergence: the greedy action is acceptable in every state."""

import numpy as np
from numba import njit

import stepwire
from stepwire_envserver.tasks.grid import PAYOFFS

RUNS, EPISODES, CHECK_EVERY = 200, 5000, 20


@njit
def _tabular_policy(successors, payoffs, starts, off_policy, random):
    q = np.zeros(successors.shape)

    def choose(state):
        best = np.flatnonzero(q[state] == q[state].max())
        return int(random.random() * 4) if random.random() < 0.3 else best[int(random.random() * len(best))]

    for _ in range(EPISODES):
        state = starts[int(random.random() * len(starts))]
        action = choose(state)
        for _ in range(200):
            successor = successors[state, action]
            next_action = choose(successor)
            ahead = q[successor].max() if off_policy else q[successor, next_action]
            q[state, action] += 0.1 * (payoffs[successor] + 0.9 * ahead - q[state, action])
            if payoffs[successor]:
                break
            state, action = successor, next_action
    return q.argmax(axis=1)


def acceptable_actions(grid):
    """For each start, the actions greedy at the end of at least 5% of tabular Sarsa and Q-learning runs."""
    cells = list(np.ndindex(grid.height, grid.width))
    successors = np.array(
        [[cells.index(grid.successor(cell, action)) for action in range(4)] for cell in cells]
    )
    payoffs = np.array([PAYOFFS.get(grid.rows[row][column], 0.0) for row, column in cells])
    starts, random = np.array([cells.index(cell) for cell in grid.starts]), np.random.default_rng(0)
    policies = np.array(
        [_tabular_policy(successors, payoffs, starts, run % 2, random) for run in range(RUNS)]
    )
    return {cells[start]: np.bincount(policies[:, start], minlength=4) >= 0.05 * RUNS for start in starts}


def episodes_to_converge(env, acceptable, seed):
    agent = stepwire.SarsaP(env.observation_space, env.action_space, seed=seed, gamma=env.metadata["gamma"])
    while agent.episodes < EPISODES:
        stepwire.train(agent, env, episodes=CHECK_EVERY)
        if all(allowed[agent.values(cell).argmax()] for cell, allowed in acceptable.items()):
            return {"episodes": agent.episodes}
    return {"episodes": None}
