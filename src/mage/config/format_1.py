"""What a file of format 1 means by a key that it leaves out: a new key, or one whose default has since changed."""

from typing import Any

IMPLIED: dict[str, Any] = {}
"""Dotted keys of a recipe, and the values that keep the behaviour of format 1."""
