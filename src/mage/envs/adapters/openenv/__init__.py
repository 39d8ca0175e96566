"""A running OpenEnv server: openenv:http://localhost:8000."""

from mage.envs.adapters.openenv.env import OpenEnv

ENVIRONMENT = OpenEnv
