"""Maximise the plain sum of rewards over a meta-episode, as RL² does: the default rule, with nothing discounted."""

from typing import Any

from mage.algorithms.credit_rules.group import TurnMean
from mage.config.training import CreditSettings

_UNDISCOUNTED = {"reward": "cumulative", "step_gamma": 1.0, "traj_gamma": 1.0}


class Sum(TurnMean):
    def __init__(self, settings: CreditSettings, options: Any) -> None:
        super().__init__(settings.model_copy(update=_UNDISCOUNTED), options)


PLUGIN = Sum
