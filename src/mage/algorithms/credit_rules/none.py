"""No baseline within the group: only the running mean of `credit.normalize`."""

from mage.algorithms.credit_rules import CreditRule
from mage.algorithms.group import Floats, Group


class NoBaseline(CreditRule):
    subtracts_running_mean = True

    def advantages(self, group: Group, returns: Floats) -> Floats:
        return returns - group.penalty


PLUGIN = NoBaseline
