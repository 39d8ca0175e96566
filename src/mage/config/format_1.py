"""What a file of format 1 means by a key that it leaves out: a new key, or one whose default has since changed."""

from typing import Any

from mage.config.layers import Layer, lookup

IMPLIED: dict[str, Any] = {"derive": False}
"""Dotted keys of a recipe, and the values that keep the behaviour of format 1."""

_ADAPTERS = ("gymnasium", "pettingzoo", "textarena")


def restated(settings: Layer) -> dict[str, Any]:
    """The same, where it depends on what the file does say."""
    values: dict[str, Any] = {}
    if lookup(settings, "credit.baseline") == "group":
        values["credit.baseline"] = "episode"  # the rule that had this name
    if str(lookup(settings, "env.name")).partition(":")[0].lower() in _ADAPTERS:
        values |= {"env.keep_task": False, "env.plain_scoring": True}
    opponents = lookup(settings, "population.opponents")
    if isinstance(opponents, dict) and any(lookup(opponent, "base_url") for opponent in opponents.values()):
        values["serving.extra_body"] = {"reasoning_effort": None}
    return values
