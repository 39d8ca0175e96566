"""Running statistics of returns, which put advantages on one scale."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mage.algorithms.group import Floats
from mage.config.training import CreditSettings
from mage.rollout.trajectory import MetaEpisode

OverRanks = Callable[[Mapping[str, float]], Mapping[str, float]]
_EPSILON = 1e-8


def statistics_key(meta: MetaEpisode, settings: CreditSettings) -> str:
    """Meta-episodes with one key share their statistics. Checkpoints hold these keys."""
    env, opponent = meta.assignment.env, meta.task.opponent
    kind = opponent.type if opponent and settings.normalize == "opponent" else ""
    return f"{env}/{kind}" if env else kind


class Normaliser:
    def __init__(self, settings: CreditSettings) -> None:
        self.settings = settings
        self.moments: dict[str, list[float]] = {}

    def observe(self, returns: Floats, keys: Sequence[str], over_ranks: OverRanks) -> tuple[Floats, Floats]:
        """Take in an update's returns, and give the mean and the scale for each. Every rank must call this."""
        mean, scale = np.zeros(len(returns)), np.ones(len(returns))
        if self.settings.normalize == "none":
            return mean, scale
        key_of = np.array(keys, str)
        chosen = {key: key_of == key for key in sorted(set(keys))}
        totals: Counter[str] = Counter()
        for key, own in chosen.items():
            totals.update({f"{power}/{key}": float((returns[own] ** power).sum()) for power in range(3)})
        self._update(over_ranks(totals))
        for key, own in chosen.items():
            mean[own], scale[own] = self._mean_and_scale(key)
        return mean, scale

    def _update(self, totals: Mapping[str, float]) -> None:
        """`totals` maps `POWER/KEY` to the sum of that power of the returns."""
        for key in sorted({name.partition("/")[2] for name in totals}):
            old = self.moments.get(key, [0.0, 0.0, 0.0])
            self.moments[key] = [self.settings.normalize_decay * old[p] + totals[f"{p}/{key}"] for p in range(3)]

    def _mean_and_scale(self, key: str) -> tuple[float, float]:
        count, total, squares = self.moments[key]
        deviation = max(0.0, squares / count - (total / count) ** 2) ** 0.5
        return total / count, max(deviation, self.settings.std_floor) + _EPSILON

    def state(self) -> dict[str, Any]:
        return self.moments

    def load(self, state: Mapping[str, Any]) -> None:
        self.moments = dict(state)
