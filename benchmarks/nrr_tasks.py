"""Random logs of the built-in tasks, and quick judges of the policies fitted to them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from numpy.typing import NDArray

from stepwire.nrr import NRR, RNRR
from stepwire.nrr.fitting import one_thread
from stepwire_envserver.loading import make_env
from stepwire_envserver.tasks import pendulum, wet_chicken

Array = NDArray[Any]
Policy = Callable[[Array], Array]
"""From observations, as policy × start × sensor, to the actions' numbers."""

STARTS = 10
GAMMA = 0.95


class RandomLog(NamedTuple):
    """A row a time step, as `stepwire record` writes it. `hidden` has the variables in `info`."""

    observations: Array
    actions: Array
    rewards: Array
    terminated: Array
    episodes: Array
    hidden: Array


def random_log(task: str, steps: int, seed: int, **env_args: Any) -> RandomLog:
    env: Any = make_env(task, env_args)
    rows, episode = [], 0
    observation, info = env.reset(seed=seed)
    for step, action in enumerate(
        np.random.default_rng([seed, 1]).integers(env.action_space.n, size=steps), 1
    ):
        row = observation, action
        hidden = list(info.values())
        observation, reward, terminated, truncated, info = env.step(action)
        rows.append((*row, reward, terminated, episode, hidden))
        if not terminated and (truncated or step == steps):
            rows.append((observation, 0, 0.0, False, episode, list(info.values())))
        if terminated or truncated:
            episode += 1
            observation, info = env.reset()
    return RandomLog(*map(np.array, zip(*rows, strict=True)))


def fitted(learner: type[NRR], task: str, log: RandomLog, seed: int, **settings: Any) -> Any:
    env = make_env(task, {})
    agent = learner(env.observation_space, env.action_space, seed=seed, **settings)
    agent.fit(log.observations, log.actions, log.rewards, terminated=log.terminated, episodes=log.episodes)
    return agent


def greedy(agents: Sequence[NRR]) -> Policy:
    """Many agents' greedy policies as one computation, at the start of their episodes."""
    modules: list[Any] = [agent.greedy_module() for agent in agents]
    weights = torch.func.stack_module_state(modules)
    values = torch.vmap(lambda own, *inputs: torch.func.functional_call(modules[0], own, inputs))
    window: list[torch.Tensor] = []

    def policy(observations: Array) -> Array:
        rows = torch.tensor(observations[..., : agents[0].layout.size], dtype=torch.float32)
        if isinstance(agents[0], RNRR) and not window:
            window.append(torch.zeros(*rows.shape[:2], agents[0].state_size))
        with one_thread():
            actions = values(weights, rows, *window).argmax(dim=2)
        window[:] = [torch.vmap(modules[0].next_state)(rows, each, actions) for each in window]
        return np.asarray(actions.numpy())

    return policy


register_jitable(pendulum.acceleration)
compiled: Any = numba.njit
_runge_kutta = compiled(pendulum.runge_kutta)


@compiled
def _swing(states: Array, forces: Array) -> None:
    for index in np.ndindex(forces.shape):
        state = states[index]
        state[0], state[1] = _runge_kutta(state[0], state[1], forces[index])


def balances(policy: Policy, policies: int, noise: float, steps: int = 3000) -> Array:
    """For each policy, whether the pole stays up for `steps` from each of ten starts."""
    random = np.random.default_rng(0)
    states = random.uniform(-0.2, 0.2, (policies, STARTS, 2))
    pushes, upright = np.array(list(pendulum.FORCES.values())), np.ones(policies, np.bool_)
    for _ in range(steps):
        _swing(states, pushes[policy(states)] + noise * random.uniform(-1, 1, (policies, STARTS)))
        upright &= (np.abs(states[..., 0]) <= np.pi / 2).all(axis=1)
        states[~upright] = 0
        if not upright.any():
            break
    return upright


# By dynamic programming: the reward a step, in the long run, of the policy that is optimal at γ = 0.95.
BEST_RATE = {"wet-chicken": 0.402, "wet-chicken-hidden": 0.402, "wet-chicken-2d": 2.2931}


def river_rate(policy: Policy, policies: int, canoes: int = 500, steps: int = 1100) -> Array:
    """Each policy's reward a step on the one-dimensional river, without the first 100 steps."""
    random, strokes = np.random.default_rng(0), np.array(list(wet_chicken.STROKES.values()))
    states, total = np.zeros((policies, canoes, 2)), np.zeros(policies)
    position, turbulence, bound = states[..., 0], states[..., 1], wet_chicken.MAX_TURBULENCE
    for step in range(steps):
        stroke = strokes[policy(states)]
        turbulence[:] = np.clip(
            turbulence + random.normal(0, wet_chicken.TURBULENCE_STEP, stroke.shape), -bound, bound
        )
        position[:] = np.maximum(0, position + stroke + turbulence)
        states[position > wet_chicken.RIVER_LENGTH] = 0
        total += (step >= 100) * position.mean(axis=1) / wet_chicken.RIVER_LENGTH
    return total / (steps - 100)


def river_2d_rate(policy: Policy, policies: int) -> Array:
    """Each policy's reward a step in the long run, from its Markov chain."""
    river, size = wet_chicken.WetChicken2D(), wet_chicken.RIVER_CELLS
    cells = np.array(list(np.ndindex(size, size)))
    eddies = (np.arange(700) + 0.5) / 350 - 1
    moves = np.zeros((len(cells), len(wet_chicken.STROKES_2D), len(cells)))
    for cell, action in np.ndindex(moves.shape[:2]):
        for eddy in eddies.tolist():
            x, y = river.successor(cell // size, cell % size, action, eddy)
            moves[cell, action, x * size + y] += 1 / len(eddies)
    chains = moves[np.arange(len(cells)), policy(np.tile(cells, (policies, 1, 1)))]
    return np.asarray(np.linalg.matrix_power(chains, 1024)[:, 0] @ cells[:, 0])
