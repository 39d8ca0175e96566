"""The training pool, and how it evolves."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import cycle
from random import Random
from typing import Any, Self

from mage.config.rollout import EvolutionSettings
from mage.core.errors import InputError
from mage.envs.protocol import Environment, Opponent
from mage.rollout.mix import Mix, resolve_mix
from mage.rollout.runner import Runner


def _rounded(share: float, count: int) -> int:
    return int(share * count + 0.5)


def _founders(mix: Mix, size: int) -> list[Opponent]:
    """`size` opponents in the proportions of the mix, with at least one of each type."""
    types: dict[str, list[tuple[Opponent, float]]] = {}
    for opponent, weight in mix:
        types.setdefault(opponent.type, []).append((opponent, weight))
    if not 0 < len(types) <= size:
        raise InputError(f"Evolution needs 1 to population.evolution.size ({size}) opponent types, not {len(types)}.")
    founders: list[Opponent] = []
    seats = _apportion([sum(weight for _, weight in members) for members in types.values()], size, least=1)
    for members, count in zip(types.values(), seats, strict=True):
        copies = _apportion([weight for _, weight in members], count, least=0)
        founders += [opponent for (opponent, _), n in zip(members, copies, strict=True) for _ in range(n)]
    return founders


def _apportion(weights: Sequence[float], size: int, least: int) -> list[int]:
    counts = [least] * len(weights)
    while sum(counts) < size:
        counts[max(range(len(weights)), key=lambda i: weights[i] / sum(weights) * size - counts[i])] += 1
    return counts


class Pool:
    def __init__(self, environment: Environment, mix: Mix, settings: EvolutionSettings) -> None:
        self._environment, self._settings = environment, settings
        self._born = 0
        self._tallies: Counter[str] = Counter()
        self._oracles: dict[str, float | None] = {}
        self.mix = mix
        if settings.enabled:
            self._settle([self._named(founder) for founder in _founders(mix, settings.size)])

    @classmethod
    def of(cls, runner: Runner) -> Self:
        environment, population = runner.environment, runner.settings.population
        return cls(environment, resolve_mix(environment, population), population.evolution)

    def _named(self, opponent: Opponent) -> Opponent:
        self._born += 1
        return replace(opponent, name=f"{opponent.type}#{self._born}")

    def _settle(self, members: Sequence[Opponent]) -> None:
        self.mix = [(member, 1 / len(members)) for member in members]
        self._tallies.clear()

    @staticmethod
    def tally(opponent: Opponent, last_rewards: Sequence[float]) -> dict[str, float]:
        """What one group says about its opponent. Tallies add up, across groups and ranks."""
        mean, best = sum(last_rewards) / len(last_rewards), max(last_rewards)
        return {f"groups/{opponent.name}": 1, f"mean/{opponent.name}": mean, f"best/{opponent.name}": best}

    def observe(self, tallies: Mapping[str, float]) -> None:
        if self._settings.enabled:
            self._tallies.update(tallies)

    def _oracle(self, opponent: Opponent) -> float | None:
        key, environment = json.dumps(opponent.params, sort_keys=True), self._environment
        if key not in self._oracles and opponent.scripted:
            seats = [environment.ceilings([(opponent, 1.0)], seat, 1) for seat in range(environment.seats)]
            known = [ceilings.oracle for ceilings in seats if ceilings]
            self._oracles[key] = sum(known) / len(seats) if len(known) == len(seats) else None
        return self._oracles.get(key)

    def fitness(self, opponent: Opponent) -> float | None:
        """None for an opponent that has not played in this generation."""
        if not (groups := self._tallies[f"groups/{opponent.name}"]):
            return None
        mean = self._tallies[f"mean/{opponent.name}"] / groups
        if self._settings.fitness == "strength":
            return -mean
        oracle = self._oracle(opponent)
        return (self._tallies[f"best/{opponent.name}"] / groups if oracle is None else oracle) - mean

    def _mutant(self, parent: Opponent, rng: Random) -> Opponent:
        params = self._environment.mutate(parent, rng) if parent.scripted else parent.params
        return self._named(replace(parent, params=params, parent=parent.name))

    def is_due(self, update: int) -> bool:
        return self._settings.enabled and update % (self._settings.every * self._settings.updates_per_epoch) == 0

    def evolve(self, key: int) -> dict[str, Any]:
        """Make the next generation, and return an account of it."""
        settings, size = self._settings, len(self.mix)
        rng = Random(key)
        fitness = {member.name: self.fitness(member) for member, _ in self.mix}
        survivors = [member for member, _ in self.mix]
        ranked = sorted((m for m in survivors if fitness[m.name] is not None), key=lambda m: fitness[m.name] or 0)
        removed: list[str] = []
        for weakest in ranked:
            is_last_of_type = sum(member.type == weakest.type for member in survivors) == 1
            if len(removed) < _rounded(settings.remove, size) and not is_last_of_type:
                survivors.remove(weakest)
                removed.append(weakest.name)
        strongest = [member for member in reversed(ranked) if member.name not in removed] or list(survivors)
        mutated = sorted(rng.sample(range(len(survivors)), _rounded(settings.mutate, len(survivors))))
        for index in mutated:
            survivors[index] = self._mutant(survivors[index], rng)
        invented = [self._environment.invent(rng) for _ in range(min(_rounded(settings.add, size), len(removed)))]
        newcomers = [self._named(opponent) for opponent in invented if opponent]
        vacancies = range(len(removed) - len(newcomers))
        copies = [self._mutant(parent, rng) for _, parent in zip(vacancies, cycle(strongest), strict=False)]
        self._settle(survivors + newcomers + copies)
        return {
            "fitness": fitness,
            "removed": removed,
            "mutants": [survivors[index].name for index in mutated],
            "newcomers": [member.name for member in newcomers],
            "copies": [member.name for member in copies],
            "members": self.members(),
        }

    def members(self) -> list[dict[str, Any]]:
        return [asdict(opponent) | {"weight": weight} for opponent, weight in self.mix]

    def state(self) -> dict[str, Any]:
        return {"members": self.members(), "born": self._born, "tallies": dict(self._tallies)}

    def load(self, state: Mapping[str, Any]) -> None:
        members = [dict(member) for member in state["members"]]
        weights = [member.pop("weight") for member in members]
        self.mix = [(Opponent(**member), weight) for member, weight in zip(members, weights, strict=True)]
        self._born, self._tallies = state["born"], Counter(state["tallies"])
