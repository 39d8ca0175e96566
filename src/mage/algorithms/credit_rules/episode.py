"""Less the group's mean over all turns of the episode, each member counted once."""

from mage.algorithms.credit_rules import CreditRule
from mage.algorithms.group import Floats, Group


class EpisodeMean(CreditRule):
    def advantages(self, group: Group, returns: Floats) -> Floats:
        return group.centred(returns - group.penalty, group.episode, group.kind, by_member=True)


PLUGIN = EpisodeMean
