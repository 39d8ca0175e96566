"""Typed tools, which an episode may offer in place of a list of actions."""
