"""Random tabular MDPs, as in RL²: an episode is one walk from the first state."""

from mage.envs.builtin.mdp.environment import Mdp as ENVIRONMENT

__all__ = ["ENVIRONMENT"]
