"""From names and weights in a recipe to weighted opponents."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate

from mage.config.rollout import PopulationSettings
from mage.core.errors import InputError, suggest
from mage.envs.protocol import Environment, Opponent

Mix = Sequence[tuple[Opponent, float]]
"""Weights are positive and sum to 1. It is empty for a task with no opponents."""


def roster(environment: Environment, settings: PopulationSettings) -> list[Opponent]:
    """The environment's opponents and the recipe's own, which replace any of the same name."""
    named = {opponent.name: opponent for opponent in environment.opponents}
    for name, defined in settings.opponents.items():
        where = f"population.opponents.{name}"
        if defined.scripted:
            params = environment.opponent_params(defined.model_extra or {}, where)
        elif environment.hosts_players:
            params = {"player": name}
        else:
            raise InputError(f"{where}: this environment plays only its own scripts (see `hosts_players`).")
        named[name] = Opponent(name, params, defined.type or name, scripted=defined.scripted)
    return list(named.values())


def resolve_mix(
    environment: Environment,
    settings: PopulationSettings,
    weights: Mapping[str, float] | None = None,
    key: str = "population.mix",
) -> Mix:
    """Use `weights`, or else the training mix. The opponents of a type share its weight equally."""
    opponents = roster(environment, settings)
    if weights is None:
        weights, key = settings.mix, "population.mix"
    if weights is None:
        if not opponents:
            return []
        weights = {opponent.type: 1.0 for opponent in opponents if not opponent.held_out}
        weights = environment.mix if environment.mix and not settings.opponents else weights
    shares: dict[str, float] = {}
    for name, weight in weights.items():
        of_type = [opponent for opponent in opponents if opponent.type.lower() == name.lower()]
        members = [opponent for opponent in of_type if not opponent.held_out] or of_type
        members = members or [opponent for opponent in opponents if opponent.name.lower() == name.lower()]
        if not members:
            known = dict.fromkeys([o.type for o in opponents] + [o.name for o in opponents])
            raise InputError(f"{key}: unknown opponent {name!r}. {suggest(name, known)}")
        for member in members:
            shares[member.name] = shares.get(member.name, 0) + weight / len(members)
    if not (total := sum(shares.values())):
        raise InputError(f"{key} needs at least one opponent with a weight above 0.")
    # In the roster's order, so that the order in which a mix is written changes nothing.
    return [(opponent, shares[opponent.name] / total) for opponent in opponents if shares.get(opponent.name)]


def opponent_at(mix: Mix, point: float) -> Opponent | None:
    """The opponent whose share of [0, 1) holds `point`."""
    bounds = list(accumulate(weight for _, weight in mix))
    return mix[min(bisect_right(bounds, point * bounds[-1]), len(mix) - 1)][0] if mix else None
