"""How far a run has come, and the learning rate there."""

import math
from dataclasses import dataclass

_WARM_UP = 0.04
_FINAL_SHARE = 0.005


@dataclass(frozen=True)
class Schedule:
    """A run ends after `steps` or `minutes`, whichever comes first."""

    steps: int | None
    minutes: float | None
    peak_learning_rate: float

    def fraction(self, steps_done: int, seconds: float) -> float:
        by_steps = steps_done / self.steps if self.steps else 0.0
        by_time = seconds / 60 / self.minutes if self.minutes else 0.0
        return min(1.0, max(by_steps, by_time))

    def learning_rate(self, fraction: float) -> float:
        """The rate rises briefly in a line, and then falls along half a cosine."""
        rise = min(1.0, 0.1 + fraction / _WARM_UP)
        fall = max(_FINAL_SHARE, (1 + math.cos(math.pi * fraction)) / 2)
        return self.peak_learning_rate * rise * fall
