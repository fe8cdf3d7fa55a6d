"""The turns that the first environment's steps are cut into, and what each must know in advance."""

from dataclasses import dataclass, field

import numpy as np

from stepwire.compiled.struct import Doubles
from stepwire.guard.standings import Role, Score
from stepwire.guard.watch import EVERY

SHORTEST, WINDOW, LONGEST = 100, 250, 1000
"""A turn is whole episodes, of at least SHORTEST steps. If the first outlasts LONGEST, it is a WINDOW."""
LONGEST_HOLD, SETTLING = 30, 20


@dataclass
class Turn:
    role: Role = "baseline"
    number: int = 0
    began: bool = False
    steps: int = 0
    episodes: int = 0
    reward: float = 0.0
    travel: float = 0.0
    missed: int = 0
    terminated: bool = False
    void: bool = False
    """Whether some of its steps went unscored, so that it shows nothing."""
    stopped: str | None = None
    """Why the baseline has taken over for the rest of it."""
    course: list[float] = field(default_factory=list)
    demands: list[float] = field(default_factory=list)
    pending: list[float] = field(default_factory=list)
    lowest: list[float] = field(default_factory=list)
    highest: list[float] = field(default_factory=list)

    def note(self, sensors: Doubles, demands: Doubles) -> None:
        """A demand is met over the next steps, so one that comes late counts little toward this turn."""
        if not self.began:
            self.lowest = self.highest = sensors.tolist()
            self.demands = self.pending = [0.0] * len(demands)
        self.demands = np.add(self.demands, np.multiply(self.pending, 1 / SETTLING)).tolist()
        self.pending = (np.multiply(self.pending, 1 - 1 / SETTLING) + demands).tolist()
        self.lowest, self.highest = (
            np.minimum(self.lowest, sensors).tolist(),
            np.maximum(self.highest, sensors).tolist(),
        )
        self.began = True

    def add(self, reward: float, travel: float, missed: int) -> None:
        self.steps, self.reward = self.steps + 1, self.reward + reward
        self.travel, self.missed = self.travel + travel, self.missed + missed
        if self.steps % EVERY == 0:
            self.course.append(self.reward)

    def score(self, windowed: bool) -> Score:
        """That of an episode, or of a whole window."""
        parts = self.steps / WINDOW if windowed else max(self.episodes, 1)
        return Score(
            self.reward / parts, self.travel / self.steps, [each / parts for each in self.demands], self.steps
        )


def probe_signal(seed: int, turn: int, columns: int) -> Doubles:
    """For each step of a turn and each actuator: random levels from −1 to 1, each held for a while."""
    chance, length = np.random.default_rng([seed, turn]), SHORTEST + LONGEST + 1
    holds = (LONGEST_HOLD ** chance.uniform(size=(columns, length))).astype(np.int64)
    return np.column_stack([np.repeat(chance.uniform(-1, 1, length), each)[:length] for each in holds])
