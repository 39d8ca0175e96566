"""Tic-Tac-Toe against search, half-rational patterns and random play."""

from mage.envs.builtin.tictactoe.game import TicTacToe as ENVIRONMENT

__all__ = ["ENVIRONMENT"]
