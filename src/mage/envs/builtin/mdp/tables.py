"""The prior over MDPs, and value iteration."""

from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

PRIOR_MEAN = 1.0
"""Of a mean reward. Its variance is 1, as is that of a reward around it."""


class Tables(NamedTuple):
    rewards: Floats
    """The mean, by state and action."""
    transitions: Floats
    """The chances, by state, action and next state."""

    def action_values(self, steps: int) -> Floats:
        """By the steps left, state and action: what that action and then perfect play earn."""
        values = np.zeros((steps + 1, *self.rewards.shape))
        for left in range(1, steps + 1):
            values[left] = self.rewards + self.transitions @ values[left - 1].max(axis=1)
        return values


def draw(states: int, actions: int, rng: Random) -> Tables:
    """Python's generator gives the same tasks on every machine, which NumPy's does not promise."""
    rewards = np.reshape([rng.gauss(PRIOR_MEAN, 1) for _ in range(states * actions)], (states, actions))
    weights = np.reshape([rng.expovariate(1) for _ in range(states * actions * states)], (states, actions, states))
    return Tables(rewards, weights / weights.sum(axis=2, keepdims=True))  # a flat Dirichlet
