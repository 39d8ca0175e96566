"""The classical algorithms. Both keep the posterior over MDPs, and differ in which MDP they plan for."""

from collections.abc import Sequence
from random import Random

import numpy as np

from mage.envs.builtin.mdp.tables import PRIOR_MEAN, Floats, Tables


class Greedy:
    """Plans afresh at every step, for the posterior's mean."""

    def __init__(self, rooms: Sequence[str], actions: int, steps: int) -> None:
        """`rooms` are the observations that name the states."""
        self._rooms, self._steps = tuple(rooms), steps
        self.reward_sums = np.full((len(rooms), actions), PRIOR_MEAN)
        self.reward_counts = np.ones((len(rooms), actions))
        self.arrivals = np.ones((len(rooms), actions, len(rooms)))
        self._left, self._earned, self._taken = steps, 0.0, (0, 0)

    def _learn(self, state: int, reward: float) -> None:
        self.reward_sums[self._taken] += reward
        self.reward_counts[self._taken] += 1
        self.arrivals[self._taken][state] += 1
        self._earned += reward

    def _plan(self, rng: Random) -> Floats:
        transitions = self.arrivals / self.arrivals.sum(axis=2, keepdims=True)
        return Tables(self.reward_sums / self.reward_counts, transitions).action_values(self._left)

    def act(self, observation: str, actions: Sequence[str], reward: float, rng: Random) -> str:
        state = self._rooms.index(observation)
        if self._left < self._steps:
            self._learn(state, reward)
        action = int(self._plan(rng)[self._left, state].argmax())
        self._left, self._taken = self._left - 1, (state, action)
        return actions[action]

    def end_episode(self, observation: str, reward: float) -> None:
        self._learn(self._rooms.index(observation), reward - self._earned)
        self._left, self._earned = self._steps, 0.0


class PosteriorSampling(Greedy):
    """PSRL: plans for one draw from the posterior, and keeps to that through the episode."""

    def _plan(self, rng: Random) -> Floats:
        if self._left == self._steps:
            generator = np.random.default_rng(rng.getrandbits(64))
            rewards = generator.normal(self.reward_sums / self.reward_counts, self.reward_counts**-0.5)
            weights = generator.gamma(self.arrivals)
            self._values = Tables(rewards, weights / weights.sum(axis=2, keepdims=True)).action_values(self._steps)
        return self._values
