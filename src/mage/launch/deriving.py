"""Fill in the settings that a recipe leaves to the environment and the model."""

import logging
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from mage.config.base import Settings, dotted_keys, given
from mage.config.loading import amend
from mage.config.model import STARTER, ModelSettings
from mage.config.recipe import Recipe
from mage.evaluation.survey import Survey, combined, survey
from mage.launch.defaults import Pretrained, derived, inherited, with_env_scales
from mage.launch.logs import with_log_defaults
from mage.rollout.mixture import Mixture
from mage.runs.folder import find_checkpoint, read_config

log = logging.getLogger(__name__)

SMALL_PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _load_config(settings: ModelSettings) -> Any:
    from mage.models.local.loading import load_config

    return load_config(settings)


def _with_model(recipe: Recipe, survey: Survey) -> Recipe:
    """The starter model knows only the words that its training shows it, so open text takes a pretrained one."""
    if recipe.model.name != STARTER or not survey.is_open:
        return recipe
    why = f"{survey.novelty:.0%} of test episodes have words or sentences that training's never showed"
    if given(recipe, "model.name") or given(recipe, "model.starter"):
        log.warning(
            f"This task's text is open: {why}. The starter model cannot read those, so it may learn nothing. "
            f"Set model.name={SMALL_PRETRAINED}."
        )
        return recipe
    log.warning(f"No model is named and this task's text is open, so it takes {SMALL_PRETRAINED}: {why}.")
    return amend(recipe, {"model.name": SMALL_PRETRAINED})


def _pretrained(settings: ModelSettings, config: Any) -> Pretrained:
    from mage.models.local.loading import choose_device

    config = config.get_text_config()
    on_cpu = settings.device != "cuda" and choose_device(settings.device).type != "cuda"
    return Pretrained(config.num_hidden_layers, config.hidden_size, on_cpu)


def _learns(recipe: Recipe) -> bool:
    """A starter model knows nothing, so it has its warm start even with no updates."""
    by_default = recipe.model.name == STARTER and not given(recipe, "warm_start.steps")
    return bool(recipe.training.updates or recipe.warm_start.steps or by_default)


def derived_recipe(
    mixture: Mixture, recipe: Recipe, config_of: Callable[[ModelSettings], Any] = _load_config
) -> Recipe:
    """Where `config_of` gives a model no configuration, nothing is derived for it."""
    if source := recipe.training.start_from:
        recipe = inherited(recipe, read_config(find_checkpoint(source).path)[0])
    recipe = with_log_defaults(recipe, SMALL_PRETRAINED)
    if not (recipe.derive and _learns(recipe)):
        return recipe
    numbers = [str(number) for number in range(recipe.model.starter.numbers + 1) if recipe.model.starter.numbers]
    surveys = mixture.trained.each(lambda _, runner: survey(runner, recipe.warm_start.reflect_hook, numbers))
    recipe = with_env_scales(recipe, surveys)
    overall = combined(surveys, mixture.weights, recipe.credit.env_scales)
    recipe = _with_model(recipe, overall)
    if recipe.model.name == STARTER:
        return derived(recipe, overall, None)
    if not (config := config_of(recipe.model)):
        return recipe
    from mage.launch.fitting import fitted, longest_call

    model = _pretrained(recipe.model, config)
    recipe = derived(recipe, overall, model)
    return recipe if model.on_cpu else fitted(recipe, config, longest_call(recipe, overall))


def derived_values(asked: Recipe, recipe: Recipe) -> dict[str, Any]:
    """By dotted key, what `derived_recipe` added."""
    values = {
        key: attrgetter(key)(recipe) for key in dotted_keys(Recipe) if given(recipe, key) and not given(asked, key)
    }
    return {key: value for key, value in values.items() if not isinstance(value, Settings)}
