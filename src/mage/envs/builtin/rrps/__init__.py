"""Repeated rock-paper-scissors against OpenSpiel's 43 RoShamBo bots: an episode is a block of throws."""

from mage.envs.builtin.rrps.environment import RepeatedRps as ENVIRONMENT

__all__ = ["ENVIRONMENT"]
