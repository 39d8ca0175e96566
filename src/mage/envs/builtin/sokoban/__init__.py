"""Push boxes onto goals, in generated rooms or in levels from your XSB/SOK files."""

from mage.envs.builtin.sokoban.environment import Sokoban

ENVIRONMENT = Sokoban
