"""For groups of one: an action answers for the rewards that follow it, less the running mean of `credit.normalize`."""

from collections.abc import Sequence

from mage.algorithms.credit_rules.group import TurnMean
from mage.algorithms.credit_rules.none import NoBaseline


class Running(NoBaseline, TurnMean):
    def _floor(self, endings: Sequence[float]) -> float:
        """With no group mean to cancel it, the worst ending would be added to every turn's return."""
        return 0.0


PLUGIN = Running
