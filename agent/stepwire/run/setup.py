"""Sets up a run, for the commands and for Python alike. The caller's stack closes all that is opened."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stepwire.client import RemoteEnv, start_envs
from stepwire.core.checkpoint import Checkpoint
from stepwire.guard.controller import Controller
from stepwire.learners.learner import Learner
from stepwire.logs.recorder import Recorder
from stepwire.run.control import Control
from stepwire.run.matching import check_match, names_of
from stepwire.run.runner import Runner
from stepwire.run.slot import Env
from stepwire.run.stored import Stored, must_be_typed
from stepwire.store.config import MAX_ENVS, Plan, RunConfig
from stepwire.store.folder import PathLike, RunFolder
from stepwire.store.saver import tensorboard_writer
from stepwire_envserver.spec import EnvSpec
from stepwire_protocol.errors import UsageError

log = logging.getLogger("stepwire")


@dataclass(frozen=True)
class Simulators:
    """Where a run learns and where it is evaluated, as the user typed them."""

    specs: Sequence[str]
    env_args: dict[str, Any]
    link: Mapping[str, Any]
    num_envs: int = 1
    eval_spec: str | None = None

    def start(self, plan: Plan, stack: ExitStack) -> tuple[list[RemoteEnv], RemoteEnv | None]:
        """Returns at once, so that the simulators start up while the learner is imported."""
        if not 1 <= len(self.specs) * self.num_envs <= MAX_ENVS:
            raise UsageError(f"A run takes from 1 to {MAX_ENVS} environments. Change --num-envs.")
        specs = [spec for spec in self.specs for _ in range(self.num_envs)]
        if evaluates := plan.evaluates or self.eval_spec is not None:
            if self.eval_spec is None and EnvSpec.parse(specs[0]).is_endpoint:
                raise UsageError(
                    f"{specs[0]} has no second instance to evaluate on. Name one with --eval-env."
                )
            specs.append(self.eval_spec or specs[0])
        envs = [stack.enter_context(env) for env in start_envs(specs, env_args=self.env_args, **self.link)]
        return envs, envs.pop() if evaluates else None

    def in_config(self) -> dict[str, Any]:
        first, *others = self.specs
        names = ("env", "other_envs", "env_args", "num_envs", "eval_env")
        return dict(zip(names, (first, others, self.env_args, self.num_envs, self.eval_spec), strict=True))


def new_run(
    agent: Learner,
    envs: Sequence[Env],
    eval_env: Env | None,
    config: RunConfig | None,
    plan: Plan,
    seed: int,
    stack: ExitStack,
    out: PathLike | None = None,
    overwrite: bool = False,
    record: PathLike | None = None,
) -> Runner:
    """With a `config`, it gets a folder: `out`, or a new one."""
    agent.sensor_names = agent.sensor_names or names_of(envs[0], "sensor")
    _check_all(agent, envs, eval_env)
    folder = None
    if config:
        # These may fail, or compile until Ctrl-C, which should leave no empty run behind.
        _ = agent.stream(), agent.snapshot(), plan.tensorboard and tensorboard_writer()
        folder = stack.enter_context(RunFolder.create(out, config, overwrite))
    runner = _controlled(Runner(agent, envs, plan, seed, folder, eval_env), stack)
    if record := folder.new_log() if folder and folder.config.record else record:
        _record(runner, record, stack)
    return runner


def resumed_run(stored: Stored, typed: Simulators, goals: dict[str, Any], stack: ExitStack) -> Runner:
    run = stored.path
    folder = stack.enter_context(RunFolder(run).lock())
    config, checkpoint = folder.config, folder.read("latest" if stored.which is None else stored.which)
    if "loop" not in checkpoint.header:
        raise UsageError(f"{run} was fitted to a log. To learn on from it: stepwire train ENV --from {run}")
    spec, env_args = stored.env_for("resume", typed.specs[0] if typed.specs else None, typed.env_args)
    if config.eval_env and not typed.eval_spec and not EnvSpec.parse(config.eval_env).is_stock:
        raise must_be_typed(["resume", str(run), *typed.specs, "--eval-env", config.eval_env])
    num_envs = 1 if EnvSpec.parse(spec).is_endpoint else config.num_envs
    simulators = Simulators(
        typed.specs or [spec], env_args, typed.link, num_envs, typed.eval_spec or config.eval_env
    )
    plan = _new_goals(config.plan, goals, checkpoint)

    envs, eval_env = simulators.start(plan, stack)
    agent = stored.agent(checkpoint)
    _check_all(agent, envs, eval_env)
    runner = Runner(agent, envs, plan, config.seed, folder, eval_env)
    runner.resume(checkpoint)
    if config.env and (spec, env_args) != (config.env, config.env_args):
        runner.snapshots.forget_scores()
    folder.write_config(replace(config, plan=plan, **simulators.in_config()))
    if runner.loop.finished or runner.solved:
        log.warning(
            "The run has already reached its goal. To go on, give a higher one, such as --steps TOTAL."
        )
    elif config.record:
        _record(runner, folder.new_log(checkpoint.step), stack)
    if not agent.learning:
        log.warning("The run is frozen. `stepwire control %s learn` lets it learn again.", run)
    return _controlled(runner, stack)


def opened(
    stored: Stored,
    env: str | None,
    env_args: Mapping[str, Any],
    link: Mapping[str, Any],
    command: str,
    stack: ExitStack,
    rendered: bool = False,
) -> tuple[Any, RemoteEnv]:
    """A stored agent, frozen, or for `eval` any controller, and the environment to use it on."""
    spec, arguments = stored.env_for(command, env, env_args)
    if rendered and EnvSpec.parse(spec).takes_arguments:
        arguments.setdefault("render_mode", "rgb_array")
    checkpoint = (
        None if command == "eval" and stored.is_controller else RunFolder(stored.path).read(stored.which)
    )
    (remote,), _ = Simulators([spec], arguments, link).start(Plan(), stack)
    if checkpoint is None:
        return Controller(remote.observation_space, remote.action_space, str(stored.path)), remote
    policy = stored.agent(checkpoint.without_replay())
    policy.freeze()
    check_match(policy, remote)
    return policy, remote


def deployment(
    policy: Learner, env: Env, run: Path, plan: Plan, seed: int | None, stack: ExitStack
) -> Runner:
    runner = Runner(policy, [env], plan, policy.seed if seed is None else seed)
    runner.run_path, runner.loop.faults.gives_up = run, False
    return _controlled(runner, stack)


def _controlled(runner: Runner, stack: ExitStack) -> Runner:
    try:
        if runner.run_path:
            stack.enter_context(closing(Control(runner, runner.run_path)))
    except OSError as error:
        log.warning("`stepwire control` cannot reach this run: %s.", error)
    return runner


def _record(runner: Runner, path: PathLike, stack: ExitStack) -> None:
    agent = runner.agent
    recorder = Recorder(path, agent.observation_space, agent.action_space, agent.sensor_names)
    runner.loop.recorder = stack.enter_context(closing(recorder))
    for slot in runner.loop.slots:
        if slot.playing:
            recorder.start(slot.number, slot.observation)


def _check_all(agent: Learner, envs: Sequence[Env], eval_env: Env | None) -> None:
    for number, env in enumerate(envs, 1):
        check_match(agent, env, f"environment {number}" if len(envs) > 1 else "the environment")
    if eval_env:
        check_match(agent, eval_env, "the one for evaluation")


def _new_goals(plan: Plan, goals: dict[str, Any], checkpoint: Checkpoint) -> Plan:
    """A goal that the run has met gives way to a new one. Any other still holds."""
    try:
        header = checkpoint.header
        reached = {**header["loop"]["totals"], "stop_at": (header["evaluation"] or [0, -float("inf")])[1]}
        goals_set = {name: getattr(plan, name) for name in ("steps", "episodes", "stop_at")}
        met = [
            name for name, goal in goals_set.items() if goals and goal is not None and reached[name] >= goal
        ]
    except (LookupError, TypeError):
        met = []  # Resuming will say what is wrong with the checkpoint.
    changes: dict[str, Any] = dict.fromkeys(met) | goals
    return replace(plan, **changes)
