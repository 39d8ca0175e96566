"""Bernoulli bandits, as in RL²: an episode is one pull."""

from mage.envs.builtin.bandit.environment import Bandit as ENVIRONMENT

__all__ = ["ENVIRONMENT"]
