"""What a part needs to know of the task and of the learner that it belongs to."""

from dataclasses import dataclass

import numpy as np

from stepwire.core.actions import Actions
from stepwire.core.rows import RowLayout
from stepwire.parts.experience import Experience
from stepwire.parts.steps import Steps


@dataclass(frozen=True)
class Task:
    layout: RowLayout
    actions: Actions
    experience: Experience
    seeds: np.random.Generator
    """For starting weights and for the seeds of generators. It is not saved, so draw only while building."""

    def batch(self, rows: int) -> Steps:
        return Steps(max(rows, 1), self.layout.size, self.actions)
