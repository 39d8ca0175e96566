"""Any Gymnasium or GEM game: gymnasium:FrozenLake-v1, gymnasium:gem:game:GuessTheNumber-v0-easy."""

from mage.envs.adapters.gymnasium.env import Gymnasium

ENVIRONMENT = Gymnasium
