"""Squad combat in the spirit of StarCraft micro, against a hidden enemy style."""

from mage.envs.builtin.micro.environment import Micro

ENVIRONMENT = Micro
