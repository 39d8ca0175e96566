"""Kuhn poker: three cards, one bet, and exact ceilings."""

from mage.envs.builtin.kuhn.game import Kuhn as ENVIRONMENT

__all__ = ["ENVIRONMENT"]
