"""Which policy is best for the plant as it is now. A contest knows only scores, however they were earned."""

import math
from dataclasses import dataclass, field
from statistics import fmean, pstdev, pvariance
from typing import Generic, TypeVar

P = TypeVar("P")

REMEMBERED_SCORES, RIVAL_SCORES = 12, 5
FLAWLESS_TRIES = 3
"""A champion whose scores have never varied has this many trials, less one, for each of a challenger."""


def is_a_fall(score: float, earlier: list[float]) -> bool:
    """Whether it lies well below them all. One score alone has no spread, so its own size stands in."""
    if not earlier:
        return False
    return score < min(earlier) - (2 * pstdev(earlier) if len(earlier) > 1 else abs(earlier[0]))


def lead_of(own: list[float], other: list[float]) -> tuple[float, float, int]:
    """The difference of the means, its standard error, and the degrees of freedom of that."""
    squares, freedom = len(own) * pvariance(own) + len(other) * pvariance(other), len(own) + len(other) - 2
    doubt = math.sqrt(squares / max(freedom, 1) * (1 / len(own) + 1 / len(other)))
    return fmean(own) - fmean(other), doubt, freedom


@dataclass
class Contender(Generic[P]):
    policy: P
    scores: list[float] = field(default_factory=list)
    tried_at: int = 0
    """The step of its latest score."""


@dataclass
class Contest(Generic[P]):
    """A champion, and a challenger that takes over if it scores better.

    An old score alone never defeats a challenger: the champion must first earn a new one. `remembered` is
    how many of its scores count. With 1, scores are taken to be free of chance, and a tie goes to the newer.
    """

    remembered: int
    champion: Contender[P] | None = None
    challenger: Contender[P] | None = None
    confirmed: bool = False
    """Whether the champion has been tried since the last challenger left."""
    rival_scores: list[float] = field(default_factory=list)
    lowest: float = math.inf
    doubted: bool = False
    """A score has fallen sharply, so the plant may have changed. The champion's next trial will tell."""
    changed: bool = False

    @property
    def shaken(self) -> bool:
        """Whether it is the champion's own last score that has fallen."""
        scores = self.champion.scores if self.champion and self.doubted else []
        return bool(scores) and is_a_fall(scores[-1], scores[:-1])

    def next_up(self) -> Contender[P] | None:
        """Whose trial is due. None asks for a new challenger."""
        champion, challenger = self.champion, self.challenger
        if champion and self.doubted:
            return champion
        if challenger:
            return champion if champion and challenger.scores and not self.confirmed else challenger
        if champion and len(set(champion.scores)) <= 1 and len(champion.scores) < self.remembered:
            # No challenger can beat a ceiling. What is in doubt is whether the champion always reaches it.
            return champion if len(champion.scores) % FLAWLESS_TRIES or not self.confirmed else None
        return None

    def enter(self, policy: P) -> Contender[P]:
        self.challenger = Contender(policy)
        return self.challenger

    def record(self, contender: Contender[P], score: float, step: int) -> None:
        earlier, shaken = contender.scores, self.shaken
        contender.scores, contender.tried_at = [*earlier, score][-self.remembered :], step
        if contender is not self.champion:
            self.doubted |= self.remembered > 1 and not earlier and is_a_fall(score, self.rival_scores)
        elif self.doubted and is_a_fall(score, earlier[:-1] if shaken else earlier):
            contender.scores, self.rival_scores, self.doubted, self.changed = [score], [], False, True
            self.challenger = None
        else:
            self.doubted = self.remembered > 1 and is_a_fall(score, earlier)
        self.lowest = min(self.lowest, score)
        self.confirmed |= contender is self.champion
        self._judge()

    def note_rival(self, score: float) -> None:
        """The score of the learner itself, which would be chosen in the champion's place."""
        self.doubted |= bool(self.champion) and is_a_fall(score, self.rival_scores)
        self.rival_scores = [*self.rival_scores, score][-RIVAL_SCORES:]
        self.lowest = min(self.lowest, score)

    def standing(self, since: float) -> Contender[P] | None:
        """The champion, if it has been tried since that step and has shown itself at least as good as its
        recent rivals. Where all have scored alike, nothing has been shown."""
        champion = self.champion
        if self.shaken or not (champion and champion.scores and champion.tried_at >= since):
            return None
        if self.remembered == 1:
            return champion
        scores = champion.scores
        if len(scores) < 2 or max(scores) == self.lowest:
            return None
        sure = fmean(scores) - math.sqrt(pvariance(scores) / (len(scores) - 1))
        return champion if sure >= fmean(self.rival_scores or [sure]) else None

    def _judge(self) -> None:
        champion, challenger = self.champion, self.challenger
        if not (challenger and challenger.scores) or (self.doubted and champion):
            return
        if champion is None:
            self.doubted = False
            self._dismiss(winner=challenger)
            return
        own, other = challenger.scores, champion.scores
        lead, doubt, _ = lead_of(own, other)
        decided = len(own) >= (self.remembered + 2) // 3
        if (lead > doubt and len(own) > 1) or (
            decided and (lead > 0 or (lead == 0 and self.remembered == 1))
        ):
            self._dismiss(winner=challenger)
        elif self.confirmed and (decided or lead <= -doubt):
            self.rival_scores = [*self.rival_scores, fmean(own)][-RIVAL_SCORES:]
            self._dismiss(winner=champion)

    def _dismiss(self, winner: Contender[P]) -> None:
        self.champion, self.challenger, self.confirmed = winner, None, False
