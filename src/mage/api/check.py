"""`mage.check_env`."""

from contextlib import closing
from dataclasses import replace

from mage.api.sources import Overrides, Source, read_request
from mage.config.loading import load_recipe
from mage.envs.check.checker import check_environment
from mage.envs.check.trials import Finding
from mage.envs.objects import named_by
from mage.envs.registry import make_environment
from mage.rollout.mixture import blaming


def check_env(env: Source, overrides: Overrides = None) -> list[Finding]:
    """Do what `mage check-env` does. Returns the first fault of each kind, so an empty list is a pass."""
    request = read_request(env, overrides)
    recipe = load_recipe(request.recipe, request.overrides)
    findings = []
    for label in recipe.env_weights:
        settings = recipe.on(label).only_env
        given = named_by(settings, request.given)
        with blaming(label), closing(make_environment(settings, recipe.language, given)) as environment:
            own = check_environment(environment, settings.timeout)
        findings += [replace(each, problem=f"In {label}: {each.problem}") if label else each for each in own]
    return findings
