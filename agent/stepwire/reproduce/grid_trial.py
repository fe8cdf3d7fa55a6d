"""One trial of the Sarsa-P paper: learn a grid until the greedy action is acceptable in every state."""

from typing import Any

from stepwire.learners.learner import Learner
from stepwire.parts import ValueFunction
from stepwire.run.choice import LearnerChoice
from stepwire.run.loop import Loop
from stepwire.run.slot import Env
from stepwire.sweep.trial import Outcome
from stepwire_envserver.loading import make_env

CHECK_EVERY = 20
Acceptable = list[tuple[tuple[int, int], list[bool]]]


def run(seed: int, task: str, algo: str, keywords: dict[str, Any], **goal: Any) -> Outcome:
    env = make_env(task, {})
    return converge(LearnerChoice(algo, keywords | {"seed": seed}).make(env), env, **goal)


def converge(agent: Learner, env: Env, acceptable: Acceptable, episodes: int) -> Outcome:
    env.reset(seed=agent.seed)
    loop, fewest_wrong = Loop([env], agent, agent.seed), len(acceptable)
    # Seeding each of these short episodes anew would slow the trial down.
    loop.slots[0].seedable = False
    while fewest_wrong and agent.episodes < episodes:
        loop.episode_limit = agent.episodes + CHECK_EVERY
        loop.play_out()
        assert isinstance(agent.q, ValueFunction)
        greedy = agent.q.values([cell for cell, _ in acceptable]).argmax(axis=1)
        wrong = sum(not allowed[move] for move, (_, allowed) in zip(greedy, acceptable, strict=True))
        fewest_wrong = min(fewest_wrong, wrong)
    return {
        "converged": not fewest_wrong,
        "episodes_to_converge": None if fewest_wrong else agent.episodes,
        "best_acceptable": 1 - fewest_wrong / len(acceptable),
        "updates_a_step": agent.diagnostics()["value_updates"] / agent.steps,
        "steps": agent.steps,
    }
