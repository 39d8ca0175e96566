"""Build the arena of a recipe: its environment, the agent's briefing, and the opponents that are players."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from types import SimpleNamespace

from mage.agent.arena import Arena, Player
from mage.agent.scripted import class_player
from mage.api.policies import make_briefing, make_policy, stored_agent
from mage.config.loading import amend
from mage.config.model import ModelSettings
from mage.config.recipe import OpponentSettings, Recipe
from mage.envs.protocol import Environment
from mage.envs.registry import import_class, load, make_environment
from mage.envs.supervised import supervise
from mage.envs.supervisor import Supervisor
from mage.errors import InputError
from mage.models.budget import Budget
from mage.population.mix import roster


def _class_instance(name: str, defined: OpponentSettings, supervisor: Supervisor) -> object:
    """An instance whose `act` is supervised as the environment is."""
    kind, params = import_class(str(defined.player), supervisor.timeout), defined.model_extra or {}
    instance = load(f"population.opponents.{name}", "the constructor", supervisor.timeout, lambda: kind(**params))
    if not callable(getattr(instance, "act", None)):
        raise InputError(f"{defined.player} needs a method act(observation, actions, rng).")
    return SimpleNamespace(act=lambda *view: supervisor.call(f"act() of the opponent {name}", instance.act, view))


def _player(name: str, recipe: Recipe, environment: Environment, budget: Budget) -> Player:
    defined, rules = recipe.population.opponents[name], environment.opponent_rules or environment.rules
    temperature = recipe.sampling.temperature
    if defined.checkpoint:
        stored = stored_agent(defined.checkpoint)
        return Player(stored.load().at(temperature), make_briefing(stored.settings, rules))
    plain = {"memory.playbook": False, "memory.playbook_from": None, "memory.retrieval": False}
    if defined.player:
        briefing = make_briefing(amend(recipe, plain | {"memory.mode": "none"}).agent, rules)
        supervisor = supervise(environment, recipe.env.name, recipe.env.timeout).supervisor
        return Player(class_player(_class_instance(name, defined, supervisor), briefing), briefing)
    settings = amend(recipe, plain | {"memory.mode": "history", "prompts.brief": False, "prompts.folder": None}).agent
    model = ModelSettings(name=str(defined.model), base_url=defined.base_url, device=recipe.model.device)
    policy = make_policy(model, recipe.serving, temperature, budget=budget)
    return Player(policy, make_briefing(settings, f"{rules}\n{defined.persona}".strip()))


@contextmanager
def open_arena(recipe: Recipe, budget: Budget | None = None, with_players: bool = True) -> Iterator[Arena]:
    budget = budget or Budget(recipe.serving.max_requests, recipe.serving.max_tokens)
    with closing(make_environment(recipe.env, recipe.language)) as environment:
        names = [opponent.name for opponent in roster(environment, recipe.population) if not opponent.scripted]
        players = {name: _player(name, recipe, environment, budget) for name in names if with_players}
        yield Arena(environment, make_briefing(recipe.agent, environment.rules), recipe, players)
