"""Stop when validation has stopped improving."""

from collections.abc import Mapping, Sequence
from statistics import fmean, pstdev
from typing import Any

from mage.config.training import TrainingSettings

_REMEMBERED_UPDATES = 10
_STANDARD_ERRORS = 4
_PLATEAU_FACTOR = 3


class Patience:
    """Play without memory is a plateau that agents leave late and at once, so it gets three times the patience."""

    def __init__(self, settings: TrainingSettings) -> None:
        self._settings = settings
        self._gains: list[float] = []
        self._stopped_short_of: int | None = None

    @property
    def spent(self) -> bool:
        """A run that is resumed with another `training.updates` goes on."""
        return bool(self._settings.patience) and self._stopped_short_of == self._settings.updates

    def observe(self, reward_by_episode: Sequence[float]) -> None:
        """Empty if no group drew its environment."""
        if not reward_by_episode:
            return
        gain = reward_by_episode[-1] - reward_by_episode[0]
        self._gains = [*self._gains, gain][-_REMEMBERED_UPDATES:]

    def judge(self, updates_since_best: int, scores: Sequence[float | None]) -> None:
        """Call this with a validation that has not fallen from the best."""
        known = [score for score in scores if score is not None]
        noise = pstdev(known) / len(known) ** 0.5
        visibly_adapts = fmean(self._gains or [0.0]) >= _STANDARD_ERRORS * noise
        if updates_since_best >= self._settings.patience * (1 if visibly_adapts else _PLATEAU_FACTOR):
            self._stopped_short_of = self._settings.updates

    def state(self) -> dict[str, Any]:
        return {"gains": self._gains, "stopped_short_of": self._stopped_short_of}

    def load(self, state: Mapping[str, Any]) -> None:
        self._gains, self._stopped_short_of = state.get("gains", []), state.get("stopped_short_of")
