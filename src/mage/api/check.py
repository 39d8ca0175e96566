"""`mage.check_env`."""

from contextlib import closing
from dataclasses import replace

from mage.api.sources import Overrides, Source, read_request
from mage.config.loading import load_recipe
from mage.config.recipe import Recipe
from mage.core.errors import InputError
from mage.envs.check.checker import check_environment, check_tasks
from mage.envs.check.trials import Fault, Finding, attempt
from mage.envs.objects import named_by
from mage.envs.protocol import Environment
from mage.envs.registry import make_environment
from mage.evaluation.ceilings import ceilings
from mage.launch.logs import open_log
from mage.rollout.mix import resolve_mix
from mage.rollout.mixture import blaming
from mage.rollout.schedule import TrainingTasks, fixed_set, seats_of

_SETUP_FIX = "Training and scoring would stop here. Change the recipe or the environment as that says."


def _check_setup(environment: Environment, recipe: Recipe) -> list[Finding]:
    """The checker makes up its own tasks and opponents. These are the ones that a run would get."""
    try:
        trained, seats = resolve_mix(environment, recipe.population), seats_of(environment, recipe.eval.seat)
        tested = resolve_mix(environment, recipe.population, recipe.eval.mix, "eval.mix")
        if environment.hosts_players and environment.seats == 2 and not (trained and tested):
            raise InputError(
                "It is a game for two, and has no opponent. "
                "Define a model or a class under population.opponents, and name it in population.mix."
            )
        assignments = TrainingTasks(environment, recipe.rollout).groups(recipe.seed, [0], 1, trained)
        assignments += fixed_set(environment, "test", tested, seats, 1, 1)
        check_tasks(environment, [each.tasks[0] for each in assignments])
        attempt("ceilings()", lambda: ceilings(environment, tested, seats, recipe.episodes))
    except InputError as error:
        return [Finding("setup", str(error), _SETUP_FIX)]
    except Fault as fault:
        return [fault.finding]
    return []


def check_env(env: Source, overrides: Overrides = None) -> list[Finding]:
    """Do what `mage check-env` does. Returns the first fault of each kind, so an empty list is a pass."""
    request = read_request(env, overrides)
    recipe = load_recipe(request.recipe, request.overrides)
    findings = []
    for label in recipe.env_weights:
        settings = recipe.on(label).only_env
        if settings.is_log:  # it has no code to check, and reading it names any bad row
            open_log(recipe.on(label))
            continue
        given = named_by(settings, request.given)
        with blaming(label), closing(make_environment(settings, recipe.language, given)) as environment:
            own = check_environment(environment, settings.timeout) or _check_setup(environment, recipe.on(label))
        findings += [replace(each, problem=f"In {label}: {each.problem}") if label else each for each in own]
    return findings
