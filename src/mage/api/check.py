"""`mage.check_env`."""

from contextlib import closing

from mage.api.sources import Overrides, Source, read_request
from mage.config.loading import load_recipe
from mage.envs.check.checker import check_environment
from mage.envs.check.trials import Finding
from mage.envs.registry import make_environment


def check_env(env: Source, overrides: Overrides = None) -> list[Finding]:
    """Do what `mage check-env` does. Returns the first fault of each kind, so an empty list is a pass."""
    request = read_request(env, overrides)
    recipe = load_recipe(request.recipe, request.overrides)
    with closing(make_environment(recipe.env, recipe.language, request.given)) as environment:
        return check_environment(environment, recipe.env.timeout)
