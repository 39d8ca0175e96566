"""Fill in the settings that a recipe leaves to the environment and the model."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

from mage.config.base import Settings, dotted_keys, given
from mage.config.model import STARTER, ModelSettings
from mage.config.recipe import Recipe
from mage.rollout.mixture import Mixture
from mage.rollout.runner import Runner
from mage.runs.assembly import model_opponent_prompter
from mage.runs.defaults import Pretrained, derived, inherited, with_env_scales
from mage.runs.folder import find_checkpoint, read_config
from mage.runs.policies import make_prompter
from mage.training.survey import combined, survey


def _pretrained(settings: ModelSettings, config: Any) -> Pretrained | None:
    if settings.name == STARTER:
        return None
    from mage.models.local.loading import choose_device, load_config

    config = (config or load_config(settings)).get_text_config()
    on_cpu = settings.device != "cuda" and choose_device(settings.device).type == "cpu"
    return Pretrained(config.num_hidden_layers, config.hidden_size, on_cpu)


def _learns(recipe: Recipe) -> bool:
    """A starter model knows nothing, so it has its warm start even with no updates."""
    by_default = recipe.model.name == STARTER and not given(recipe, "warm_start.steps")
    return bool(recipe.training.updates or recipe.warm_start.steps or by_default)


def derived_recipe(mixture: Mixture, recipe: Recipe, model_config: Any = None) -> Recipe:
    if source := recipe.training.start_from:
        recipe = inherited(recipe, read_config(find_checkpoint(source).path)[0])
    if not (recipe.derive and _learns(recipe)):
        return recipe
    surveys = mixture.trained.each(lambda _, runner: survey(runner, recipe.warm_start.reflect_hook))
    recipe = with_env_scales(recipe, surveys)
    overall = combined(surveys, mixture.weights, recipe.credit.env_scales)
    return derived(recipe, overall, _pretrained(recipe.model, model_config))


def under_recipe(mixture: Mixture, recipe: Recipe) -> Mixture:
    def changed(label: str, runner: Runner) -> Runner:
        if recipe.agent != runner.prompter.settings:
            runner = replace(runner, prompter=make_prompter(recipe.agent, runner.environment.rules))
        own, players = recipe.on(label), dict(runner.players)
        for name, player in runner.players.items():
            if own.population.opponents[name].model:  # it shares the agent's window
                players[name] = replace(player, prompter=model_opponent_prompter(name, own, runner.environment))
        return replace(runner, settings=own.rollout, players=players)

    return mixture.with_runners(changed)


def derived_values(asked: Recipe, recipe: Recipe) -> dict[str, Any]:
    """By dotted key, what `derived_recipe` added."""
    values = {
        key: attrgetter(key)(recipe) for key in dotted_keys(Recipe) if given(recipe, key) and not given(asked, key)
    }
    return {key: value for key, value in values.items() if not isinstance(value, Settings)}
