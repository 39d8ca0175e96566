"""Check an environment against the protocol."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from mage.config.loading import load_recipe
from mage.envs.check.checker import Finding, check_environment
from mage.envs.registry import make_environment


def check(name: str, overrides: Mapping[str, Any]) -> list[Finding]:
    recipe = load_recipe(name, overrides)
    with closing(make_environment(recipe.env, recipe.language)) as environment:
        return check_environment(environment, recipe.env.timeout)
