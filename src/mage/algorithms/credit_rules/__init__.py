"""The interface of a credit rule. Each module here is a built-in one."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from mage.algorithms.group import Floats, Group
from mage.algorithms.returns import discounted_returns
from mage.config.training import CreditSettings
from mage.plugins import StatefulPlugin


class CreditRule(StatefulPlugin, ABC):
    """Says how good each call of a group was. Both methods give one number for each call."""

    key, entry_points = "credit.rule", "mage.credit_rules"
    settings: CreditSettings
    subtracts_running_mean: ClassVar[bool] = False
    """Whether `credit.normalize` also takes its mean from the advantages, as a rule with no baseline needs."""

    def returns(self, group: Group) -> Floats:
        """Before penalties. `credit.normalize` follows their spread. By default G, with what was settled added back."""
        settings, values = self.settings, np.zeros(len(group.member))
        cancels = settings.cancel_settled and settings.reward == "differential"
        for member, length in enumerate(group.lengths.tolist()):
            scores = group.scores[member, :length].tolist()
            turns = [len(group.calls(member, episode, "action")) for episode in range(length)]
            for episode, own in enumerate(discounted_returns(scores, turns, settings)):
                settled, last = scores[episode - 1] if episode and cancels else 0.0, len(own) - 1
                own = [value + settings.step_gamma ** (last - turn) * settled for turn, value in enumerate(own)]
                values[group.calls(member, episode, "reflection", "merge")] = own[0]
                values[group.calls(member, episode, "action")] = own[: turns[episode]]
        return values

    @abstractmethod
    def advantages(self, group: Group, returns: Floats) -> Floats:
        """Each return less its penalty and a baseline. `credit.normalize` then divides them."""
