"""ALFWorld: household tasks in text, through its makers' package."""

from mage.envs.builtin.alfworld.environment import AlfWorld

ENVIRONMENT = AlfWorld
