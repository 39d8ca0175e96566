"""A turn-based PettingZoo game for one or two players: pettingzoo:classic/tictactoe_v3."""

from mage.envs.adapters.pettingzoo.env import PettingZoo

ENVIRONMENT = PettingZoo
