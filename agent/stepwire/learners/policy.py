"""The ε-greedy policy π(Q), within the actions allowed."""

from stepwire.compiled.random import Random
from stepwire.compiled.struct import Flags, Floats, Struct, compiled
from stepwire.learners.settings import OnlineSettings


class Policy(Struct):
    saved = ("random",)

    def __init__(self, settings: OnlineSettings, random: Random) -> None:
        self.epsilon = settings.epsilon
        self.exploration_steps = settings.exploration_steps
        self.longest_hold = settings.longest_hold
        self.random = random

    @compiled
    def epsilon_at(self, steps: int) -> float:
        if self.exploration_steps == 0:
            return self.epsilon
        return max(self.epsilon, self.exploration_steps / (self.exploration_steps + steps))

    @compiled
    def explores(self, epsilon: float) -> bool:
        return epsilon > 0 and self.random.uniform() < epsilon

    @compiled
    def hold(self) -> int:
        """k steps or more with the chance 1/k, after Dabney, Ostrovski and Barreto's εz-greedy."""
        return min(int(1 / (1 - self.random.uniform())), self.longest_hold)

    @compiled
    def any_action(self, allowed: Flags) -> int:
        count = 0
        for action in range(len(allowed)):
            count += int(allowed[action])
        left = self.random.below(count)
        for action in range(len(allowed)):
            left -= int(allowed[action])
            if left < 0:
                return action
        return 0

    @compiled
    def best_action(self, values: Floats, allowed: Flags, draw_ties: bool) -> int:
        best, ties = 0, 0
        for action in range(len(values)):
            if not allowed[action]:
                continue
            if ties == 0 or values[action] > values[best]:
                best, ties = action, 1
            elif draw_ties and values[action] == values[best]:
                ties += 1
                if self.random.below(ties) == 0:
                    best = action
        return best

    @compiled
    def choose(self, values: Floats, allowed: Flags) -> int:
        """For stored and imagined states: the policy of the long run, without a young agent's extra exploration."""
        if self.explores(self.epsilon):
            return self.any_action(allowed)
        return self.best_action(values, allowed, self.epsilon > 0)
