"""From the row of an action to a network's inputs, and from an actor's outputs back."""

import numpy as np

from stepwire.compiled.struct import Doubles, Flags, Floats, Struct, compiled
from stepwire.core.actions import Actions


class ActionCodes(Struct):
    """The inputs are those of `Actions.codes`. Only actions that are not listed can be decoded."""

    def __init__(self, actions: Actions) -> None:
        codes, layout = actions.codes(), actions.layout
        self.columns = codes[:, 0].astype(np.int64)
        self.centres, self.gains = codes[:, 1].copy(), codes[:, 2].copy()
        self.width, self.quantities = len(codes), int(np.count_nonzero(self.gains))
        self.flag_starts = np.concatenate([[0], actions.flag_ends])
        self.low, self.high, self.whole = layout.low, layout.high, layout.whole

    @compiled
    def encode(self, action: Doubles, out: Floats | Doubles) -> None:
        for k in range(self.width):
            apart = action[self.columns[k]] - self.centres[k]
            out[k] = apart * self.gains[k] if self.gains[k] else int(apart == 0)

    @compiled
    def decode(self, outputs: Floats, allowed: Flags, action: Doubles) -> None:
        """A discrete column takes the allowed value with the highest output."""
        for k in range(self.quantities):
            action[self.columns[k]] = self.centres[k]
            self.shift(action, k, outputs[k])
        for group in range(len(self.flag_starts) - 1):
            self.take(action, self.best_flag(outputs, allowed, group))

    @compiled
    def shift(self, action: Doubles, k: int, amount: float) -> None:
        """Moves the k-th quantity by so many halves of its range, within its bounds."""
        j = self.columns[k]
        moved = min(max(action[j] + amount / self.gains[k], self.low[j]), self.high[j])
        # A network that has diverged must not send NaN to a plant.
        action[j] = self.low[j] if np.isnan(moved) else np.rint(moved) if self.whole[j] else moved

    @compiled
    def best_flag(self, outputs: Floats, allowed: Flags, group: int) -> int:
        best, scores = self.flag_starts[group], outputs[self.quantities :]
        for flag in range(best + 1, self.flag_starts[group + 1]):
            if allowed[flag] and (scores[flag] > scores[best] or not allowed[best]):
                best = flag
        return int(best)

    @compiled
    def take(self, action: Doubles, flag: int) -> None:
        """Gives a discrete column the value that this flag of a mask stands for."""
        action[self.columns[self.quantities + flag]] = self.centres[self.quantities + flag]
