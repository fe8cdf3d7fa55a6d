"""How a run is doing, as the display and `stepwire control` show it."""

import math
import statistics
import time
from typing import Any

from stepwire.run.runner import Runner


def status_of(runner: Runner) -> dict[str, Any]:
    agent, loop, metrics, saver = runner.agent, runner.loop, runner.metrics, runner.saver
    steps_left, speed = loop.step_limit - loop.totals.steps, metrics.speed()
    if loop.lengths:
        episodes_left = loop.episode_limit - loop.totals.episodes
        steps_left = min(steps_left, episodes_left * statistics.fmean(loop.lengths))
    return {
        **runner.result(),
        "learning": agent.learning,
        "in_control": agent.in_control(),
        "epsilon": agent.epsilon,
        "diagnostics": {name: float(value) for name, value in agent.diagnostics().items()},
        "return": metrics.recent_return,
        "reward": metrics.recent_reward,
        "trend": metrics.trend,
        "steps_per_second": speed,
        "seconds_left": steps_left / speed if speed and steps_left < math.inf else None,
        "absent": len(loop.absent),
        "last_fault": loop.faults.last and loop.faults.last[:300],
        "ticks": loop.totals.ticks,
        "missed": loop.totals.missed,
        **loop.latencies.summary(),
        "checkpoint_step": saver.saved_step if saver else None,
        "checkpoint_age": time.monotonic() - saver.saved_at if saver else None,
        "checkpoint_error": saver.failure if saver else None,
    }
