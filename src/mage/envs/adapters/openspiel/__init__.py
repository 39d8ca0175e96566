"""Any two-player turn-based OpenSpiel game, as `openspiel:GAME`."""

from mage.envs.adapters.openspiel.game import SpielGame as ENVIRONMENT

__all__ = ["ENVIRONMENT"]
