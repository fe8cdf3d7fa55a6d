"""The rows of `metrics.csv`, and the recent history that the display shows."""

import statistics
from collections import deque
from dataclasses import replace

from stepwire.learners.learner import Learner
from stepwire.run.latency import Latencies
from stepwire.run.loop import Loop
from stepwire.store.folder import Row

TREND_POINTS = 30


class Metrics:
    def __init__(self, loop: Loop, agent: Learner) -> None:
        self._loop, self._agent = loop, agent
        self._before, self._reward_before = replace(loop.totals), loop.reward
        self._speed = 0.0
        self._speed_mark = self._before
        self._rewards: deque[float] = deque(maxlen=10)
        self._curve: list[float] = []
        self._curve_stride, self._curve_rows = 1, 0

    @property
    def last_step(self) -> int:
        return self._before.steps

    @property
    def next_step(self) -> int:
        """Rows are 100 steps apart, or 0.2% of the run so far, so a tenfold run adds only 1,200 of them."""
        return (self.last_step // 100 + max(1, self.last_step // 50_000)) * 100

    @property
    def recent_return(self) -> float | None:
        return statistics.fmean(self._loop.returns) if self._loop.returns else None

    @property
    def recent_reward(self) -> float | None:
        """The mean of a step, which is all there is to go by while no episode has ended."""
        return statistics.fmean(self._rewards) if self._rewards else None

    @property
    def trend(self) -> list[float]:
        """The recent return at points spread over all rows so far."""
        return self._curve.copy()

    def speed(self) -> float:
        """Steps a second, lately."""
        now, before = replace(self._loop.totals), self._speed_mark
        if now.seconds > before.seconds + (2 if self._speed else 0.1):
            self._speed = (now.steps - before.steps) / (now.seconds - before.seconds)
            self._speed_mark = now
        return self._speed

    def row(self, eval_return: float | None) -> Row:
        """Sums up the steps since the last row."""
        loop, now, before = self._loop, replace(self._loop.totals), self._before
        steps, episodes, reward = now.steps - before.steps, now.episodes - before.episodes, loop.reward
        row = {
            "steps": now.steps,
            "episodes": now.episodes,
            "seconds": now.seconds,
            "return": _ratio(now.returns - before.returns, episodes),
            "length": _ratio(now.lengths - before.lengths, episodes),
            "reward": _ratio(reward - self._reward_before, now.ticks - before.ticks or steps),
            "eval_return": eval_return,
            "steps_per_second": _ratio(steps, now.seconds - before.seconds),
            "faults": now.faults,
            "restarts": now.restarts,
            **loop.recent_latencies.summary(),
            "missed": now.missed if loop.real_time else None,
            **{name: float(value) for name, value in self._agent.diagnostics().items()},
            **loop.figures.means(),
        }
        self._before, self._reward_before = now, reward
        if loop.real_time:
            loop.recent_latencies = Latencies()
        if row["reward"] is not None:
            self._rewards.append(row["reward"])
        self._extend_curve()
        return row

    def _extend_curve(self) -> None:
        self._curve_rows += 1
        if self._curve_rows % self._curve_stride == 0 and (recent := self.recent_return) is not None:
            self._curve.append(recent)
            if len(self._curve) > TREND_POINTS:
                self._curve, self._curve_stride = self._curve[::2], self._curve_stride * 2


def _ratio(amount: float, count: float) -> float | None:
    return amount / count if count else None
