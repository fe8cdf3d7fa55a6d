"""`stepwire.train` and `stepwire.evaluate`."""

import logging
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import fields
from typing import Any

from stepwire.client import RemoteEnv, open_env
from stepwire.core.agent import Agent
from stepwire.guard.asking import GUARD_KEYWORDS, aims_of, guarded
from stepwire.guard.controller import Controller
from stepwire.learners.learner import Learner
from stepwire.logs.keywords import LOG_KEYWORDS, request_of
from stepwire.run.episodes import Wear, gain_interval
from stepwire.run.evaluation import EPISODES, Evaluation, episodes_loop, summarise
from stepwire.run.matching import check_match
from stepwire.run.runner import Result
from stepwire.run.setup import Simulators, new_run
from stepwire.run.slot import Env
from stepwire.store.config import EPISODE_CAP, Plan, RunConfig
from stepwire.store.folder import PathLike, Row, RunFolder
from stepwire_envserver.spec import EnvSpec
from stepwire_protocol.errors import UsageError, did_you_mean


def train(
    agent: Learner,
    env: Env | Sequence[Env],
    *,
    seed: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    eval_env: Env | str | None = None,
    record: PathLike | None = None,
    log: PathLike | Sequence[PathLike] | None = None,
    callback: Callable[[Row], object] | None = None,
    **goals: Any,
) -> Result:
    """Learns on one environment, or on several remote ones, and returns the fields of `train --json`.

    `goals` takes `steps`, `episodes`, `stop_at`, `eval_every`, `episode_cap`, `checkpoint_every`, `keep`,
    `trials` and `tensorboard`. Without one of the first three, it learns until Ctrl-C. `seed`, the agent's by
    default, seeds the episodes. `callback` gets each row of metrics, and returns True to stop.
    `baseline`, `track`, `limit`, `max_move` and `authority` put the agent under a guard, which it then keeps.
    It first learns from `log`, for which it takes the keywords of `fit` that name columns.
    A launched environment is evaluated on a second launch, and any other on `eval_env`.
    """
    envs: list[Any] = list(env) if isinstance(env, list | tuple) else [env]
    if not envs or not all(hasattr(each, "step") for each in envs):
        raise UsageError(f"train takes a gymnasium.Env, such as stepwire.launch('CartPole-v1'), not {env!r}.")
    guard = {name: goals.pop(name, None) for name in GUARD_KEYWORDS}
    reading = {name: goals.pop(name) for name in LOG_KEYWORDS if name in goals and log is not None}
    known = [*(each.name for each in fields(Plan)), *GUARD_KEYWORDS]
    for name in goals.keys() - known:
        raise UsageError(f"train takes no keyword {name!r}.{did_you_mean(name, known)}")
    plan, seed = Plan(**goals), agent.seed if seed is None else _checked_seed(seed)
    RunFolder.check_free(out, overwrite)
    if log is None:
        agent = guarded(agent, envs[0], **guard)
    else:
        from stepwire.run.from_log import from_log

        agent = from_log(agent, envs[0], request_of(log, **reading), guard)
    origin: dict[str, Any] = {}
    if all(isinstance(each, RemoteEnv) for each in envs):
        # So that `eval` and `resume` find the environments again.
        env_args = dict(envs[0].options.get("env_args") or {})
        origin = Simulators([each.source for each in envs], env_args, {}).in_config()
    with ExitStack() as stack:
        if isinstance(eval_env, str):
            origin["eval_env"] = eval_env
            launches = origin.get("env") and EnvSpec.parse(eval_env).takes_arguments
            python = envs[0].options.get("python") if launches else None
            eval_env = stack.enter_context(open_env(eval_env, python=python))
        elif plan.evaluates and eval_env is None and origin and envs[0].launched:
            eval_env = stack.enter_context(open_env(envs[0].source, **envs[0].options))
        if plan.evaluates and eval_env is None:
            raise UsageError(
                "eval_every and stop_at need a second instance of the environment, as eval_env=."
            )
        if any(eval_env is each for each in envs):
            raise UsageError("eval_env must be a second instance, since evaluating resets it.")
        config = None if out is None else RunConfig.of(agent, seed=seed, plan=plan, **origin)
        runner = new_run(agent, envs, eval_env, config, plan, seed, stack, out, overwrite, record)
        runner.on_row = callback
        result = runner.run()
    if result["stop_reason"] == "terminated":
        # The run is saved. The program around it was meant to end too.
        signal.raise_signal(signal.SIGTERM)
    return result


def evaluate(
    agent: Any,
    env: Env,
    *,
    episodes: int = EPISODES,
    seed: int = 0,
    episode_cap: int = EPISODE_CAP,
    baseline: Any = None,
    limit: Any = None,
) -> Evaluation:
    """Plays greedy episodes, each of at most `episode_cap` steps, and returns the fields of `eval --json`.

    The agent may be any controller that could be a `baseline`. A baseline plays the same episodes.
    """
    plan, seed = Plan(episodes=episodes, episode_cap=episode_cap), _checked_seed(seed)
    if not isinstance(agent, Agent):
        agent = Controller(env.observation_space, env.action_space, agent)
    check_match(agent, env)
    policy = agent.frozen(replay=False)
    aims = aims_of(policy, env, limit=limit)

    def played(player: Agent, whose: str) -> tuple[Evaluation, Wear]:
        loop, wear = (
            episodes_loop(player, env, plan.episodes or EPISODES, seed, plan.episode_cap),
            Wear(player, aims),
        )
        loop.recorder = wear if baseline is not None or len(aims.bounds) else None
        loop.play_out()
        if capped := loop.lengths.count(plan.episode_cap):
            logging.getLogger("stepwire").info(
                "%d of %s episodes reached the cap of %s steps.", capped, whose, f"{plan.episode_cap:,}"
            )
        return summarise(loop), wear

    rival = None if baseline is None else Controller(env.observation_space, env.action_space, baseline)
    result, wear = played(policy, "the")
    if rival or len(aims.bounds):
        result["travel"], result["violations"] = wear.travel, wear.violations
    if rival:
        other, wear = played(rival, "the baseline's")
        result["baseline_return"], result["gain"] = (
            other["mean_return"],
            result["mean_return"] - other["mean_return"],
        )
        paired = not isinstance(env, RemoteEnv) or env.hello.seeding
        result["gain_interval"] = gain_interval(result["returns"], other["returns"], paired)
        result["baseline_travel"], result["baseline_violations"] = wear.travel, wear.violations
    return result


def _checked_seed(seed: Any) -> int:
    if not (hasattr(seed, "__index__") and 0 <= seed <= 2**53):
        raise UsageError(f"The seed must be a whole number from 0 to 2**53, not {seed!r}.")
    return int(seed)
