"""A run from its start to its end: the loop, with evaluation, metrics and saving between its steps."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypedDict

from stepwire.core.checkpoint import Checkpoint
from stepwire.core.errors import Diverged
from stepwire.guard.trials import Trials
from stepwire.learners.learner import Learner
from stepwire.run.evaluation import Evaluator
from stepwire.run.loop import SLICE, Loop
from stepwire.run.metrics import Metrics
from stepwire.run.process import short_pauses, stopping_on_signals
from stepwire.run.slot import Env
from stepwire.run.snapshots import Snapshots
from stepwire.store.config import Plan
from stepwire.store.folder import Row, RunFolder
from stepwire.store.saver import Saver
from stepwire_protocol.errors import StepwireError

log = logging.getLogger("stepwire")

REAL_TIME_SLICE = 50e-6
HEALTH_SECONDS = 0.25


class Result(TypedDict):
    steps: int
    episodes: int
    train_seconds: float
    eval_return: float | None
    solved: bool
    stop_reason: str | None
    restarts: int
    faults: int
    run: str | None


class Runner:
    def __init__(
        self,
        agent: Learner,
        envs: Sequence[Env],
        plan: Plan,
        seed: int,
        folder: RunFolder | None = None,
        eval_env: Env | None = None,
    ) -> None:
        self.agent, self.plan = agent, plan
        tries = plan.trials and (agent.learning or folder) and not agent.in_control()
        trials = Trials(agent, envs[0].observation_space) if tries else None
        self.loop = Loop(envs, agent, seed, first_stream=trials, keeps_trail=folder is not None)
        self.loop.step_limit, self.loop.episode_limit = plan.steps or math.inf, plan.episodes or math.inf
        self.metrics = Metrics(self.loop, agent)
        self.evaluator = Evaluator(agent, eval_env, plan, seed) if eval_env else None
        self.snapshots = Snapshots(agent, self.loop, trials, self.evaluator)
        self.saver = Saver(folder, plan) if folder else None
        self.run_path: Path | None = folder.path if folder else None
        self.stop_reason: str | None = None
        self.on_row: Callable[[Row], object] | None = None
        """Stops the run by returning True."""
        self._duties: dict[Callable[[], None], list[float]] = {}
        self._resumed = False
        self._timed_until = 0.0
        self.every(HEALTH_SECONDS, self._check_health)

    @property
    def eval_return(self) -> float | None:
        return self.evaluator.mean_return if self.evaluator else None

    @property
    def solved(self) -> bool:
        mean, goal = self.eval_return, self.plan.stop_at
        return mean is not None and goal is not None and mean >= goal

    def every(self, seconds: float, duty: Callable[[], None]) -> None:
        """Has the duty done between two steps, about that often."""
        self._duties[duty] = [seconds, 0.0]

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def resume(self, checkpoint: Checkpoint) -> None:
        assert self.saver
        self.snapshots.take_up(checkpoint, self.saver.folder)
        self.saver.saved_step, self._resumed = checkpoint.step, True
        self.metrics = Metrics(self.loop, self.agent)

    def run(self) -> Result:
        """Whatever ends the run, it is saved, unless it has diverged or Ctrl-C is pressed twice."""
        with ExitStack() as stack:
            stack.enter_context(stopping_on_signals(self.stop))
            if self.saver:
                stack.callback(self.saver.close)
            if self.loop.real_time:
                stack.enter_context(short_pauses())
            stack.callback(setattr, self.agent, "background", False)
            self.agent.background = self.loop.real_time
            try:
                self._begin()
                while not self.stop_reason:
                    self._advance()
                    self._tend()
            except Diverged:
                raise
            except Exception as error:
                self.stop_reason = "faults" if isinstance(error, StepwireError) else "error"
                self.on_row = None
                self._finish()
                raise
            self._finish()
        return self.result()

    def save(self, kept: bool = False) -> Future[str | None]:
        assert self.saver
        latest = self._snapshot()
        return self.saver.save(latest, self.snapshots.best(latest), kept)

    def result(self) -> Result:
        totals = self.loop.totals
        return {
            "steps": totals.steps,
            "episodes": totals.episodes,
            "train_seconds": totals.seconds,
            "eval_return": self.eval_return,
            "solved": self.solved,
            "stop_reason": self.stop_reason,
            "restarts": totals.restarts,
            "faults": totals.faults,
            "run": str(self.run_path) if self.run_path else None,
        }

    def _begin(self) -> None:
        if not self._resumed:
            # An agent that is trained a second time must not meet the same episodes again.
            self.loop.totals.resets = self.agent.episodes if self.agent.learning else 0
            self.loop.renew()
            if self.saver:
                self.save().result()
        if self.loop.real_time:
            self.agent.rehearse()
        self._timed_until = time.perf_counter()
        if self.solved:
            self.stop("solved")
        else:
            self.loop.start()

    def _advance(self) -> None:
        """Goes on for a slice of time. An evaluation takes turns with control in real time, or if stalled."""
        loop, evaluator = self.loop, self.evaluator
        playing = evaluator if evaluator and evaluator.busy else None
        controlling = not playing or loop.real_time or playing.stalled
        due = evaluator.due if evaluator and not playing else math.inf
        if controlling:
            self._step(min(due, self.metrics.next_step), 0.0 if playing and loop.real_time else SLICE)
        steps = loop.totals.steps
        if playing:
            self._evaluate(playing, REAL_TIME_SLICE if controlling and not loop.finished else SLICE)
        elif evaluator and (steps >= due or (loop.finished and steps > evaluator.step)):
            evaluator.begin(self._snapshot())
            return
        elif loop.finished:
            self.stop("steps" if steps >= loop.step_limit else "episodes")
        if steps >= self.metrics.next_step and controlling:
            self._write_row(None)

    def _step(self, until: float, seconds: float) -> None:
        try:
            self.loop.run(until, seconds)
        except OSError as error:
            if not (self.loop.recorder and self.saver):
                raise
            with suppress(OSError):
                self.loop.recorder.close()
            self.loop.recorder = None
            log.warning("The record of steps ends here: %s. The run goes on.", error.strerror)
        finally:
            before, self._timed_until = self._timed_until, time.perf_counter()
            self.loop.totals.seconds += self._timed_until - before

    def _evaluate(self, evaluator: Evaluator, seconds: float) -> None:
        mean = evaluator.play(seconds)
        if not self.loop.real_time:
            self._timed_until = time.perf_counter()
        if mean is not None:
            if self.solved:
                self.stop("solved")
            self._write_row(mean)

    def _write_row(self, eval_return: float | None) -> None:
        row = self.metrics.row(eval_return)
        if self.saver:
            self.saver.rows.append(row)
        self._check_health()
        if self.on_row and self.on_row(row) is True:
            self.stop("callback")

    def _tend(self) -> None:
        now = time.monotonic()
        for duty, timing in self._duties.items():
            if now >= timing[1]:
                timing[1] = now + timing[0]
                duty()
        if self.saver and self.saver.is_due(now):
            self.save()
        elif self.saver:
            self.saver.flush_if_due(now)

    def _finish(self) -> None:
        if self.loop.totals.steps > self.metrics.last_step:
            self._write_row(None)
        if self.saver:
            latest = self._snapshot()
            self.saver.save_last(latest, self.snapshots.best(latest))

    def _snapshot(self) -> Checkpoint:
        self._check_health()
        return self.snapshots.latest()

    def _check_health(self) -> None:
        if not ((self.saver or self.agent.learning) and self.agent.diverged()):
            return
        self.stop_reason, kept = "diverged", ""
        if self.saver:
            self.saver.save(None).result()
            step = self.saver.saved_step or 0
            kept = f" They were not saved: {self.run_path} keeps its checkpoint of step {step:,}."
        raise Diverged(
            f"The values diverged by step {self.loop.totals.steps:,}.{kept} Lower the learning rate."
        )
