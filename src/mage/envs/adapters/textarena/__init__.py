"""A TextArena game for one or two players: textarena:TicTacToe-v0."""

from mage.envs.adapters.textarena.env import TextArena

ENVIRONMENT = TextArena
