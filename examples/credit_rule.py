"""A credit rule that trains for the best episode still to come, as pass@k scores it.

mage train kuhn credit.rule=examples/credit_rule.py:BestToCome credit.options.greed=0.5
"""

import numpy as np
from pydantic import Field

import mage


class BestToCome(mage.CreditRule):
    class Options(mage.Options):
        greed: float = Field(default=0.0, ge=0, le=1)
        """The weight of the episode's own score."""

    def returns(self, group):
        to_come = [group.scores[m, n : group.lengths[m]] for m, n in zip(group.member, group.episode, strict=True)]
        greed = self.options.greed
        return np.array([greed * scores[0] + (1 - greed) * scores.max() for scores in to_come])

    def advantages(self, group, returns):
        return group.centred(returns - group.penalty, group.episode, group.kind, by_member=True)
