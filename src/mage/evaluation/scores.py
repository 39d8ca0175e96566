"""Means with intervals, over sampled or enumerated episodes."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from mage.agent.rollout import PlayedEpisode
from mage.envs.protocol import Ending, Environment, Task

# Student's t at 97.5% where the series below is too coarse.
_T_QUANTILES = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447}


@dataclass(frozen=True, slots=True)
class Outcome:
    task: Task
    number: int
    """The episode, from 0."""
    played: PlayedEpisode
    weight: float = 1.0
    """Its probability, if enumerated."""
    first_win: bool = False


def half_width(values: Sequence[float]) -> float | None:
    """Half the width of Student's 95% interval for the mean; None for a single value."""
    if (freedom := len(values) - 1) < 1:
        return None
    z = NormalDist().inv_cdf(0.975)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    quantile = _T_QUANTILES.get(freedom) or sum(term / freedom**power for power, term in enumerate(terms))
    return float(quantile * np.std(values, ddof=1) / math.sqrt(len(values)))


def paired_gain(scores: Sequence[float | None], others: Sequence[float | None]) -> dict[str, float | None] | None:
    """The mean of `scores - others` on the tasks that both finished, with its interval."""
    gains = [a - b for a, b in zip(scores, others, strict=True) if a is not None and b is not None]
    return {"gain": float(np.mean(gains)), "ci95": half_width(gains)} if gains else None


def _mean(outcomes: Sequence[Outcome], value: Callable[[PlayedEpisode], float]) -> float:
    total = math.fsum(outcome.weight for outcome in outcomes)
    return math.fsum(outcome.weight * value(outcome.played) for outcome in outcomes) / total


def _share(outcomes: Sequence[Outcome], ending: Ending) -> float:
    return _mean(outcomes, lambda played: played.ending is ending)


def episode_rows(outcomes: Sequence[Outcome], exact: bool) -> list[dict[str, Any]]:
    """A row for each episode, over those who played it. Pass@k is over all who began."""
    numbers = sorted({outcome.number for outcome in outcomes})
    began = math.fsum(outcome.weight for outcome in outcomes if outcome.number == numbers[0])
    rows, passed = [], 0.0
    for number in numbers:
        these = [outcome for outcome in outcomes if outcome.number == number]
        passed += math.fsum(outcome.weight for outcome in these if outcome.first_win)
        statistics = {}
        for name in sorted({name for outcome in these for name in outcome.played.statistics}):
            having = [outcome for outcome in these if name in outcome.played.statistics]
            statistics[name] = _mean(having, lambda played: played.statistics[name])  # noqa: B023
        rows.append(
            {
                "episode": number + 1,
                "mean_reward": _mean(these, lambda played: played.reward),
                "ci95": 0.0 if exact else half_width([outcome.played.reward for outcome in these]),
                "success_rate": _share(these, Ending.WIN),
                "draw_rate": _share(these, Ending.DRAW),
                "loss_rate": _share(these, Ending.LOSS) + _share(these, Ending.OUT_OF_TURNS),
                "pass_at_k": min(1.0, passed / began),
                "count": len(these),
                "statistics": statistics,
            }
        )
    return rows


def rows_by(outcomes: Sequence[Outcome], heading: Callable[[Task], str], exact: bool) -> dict[str, Any]:
    groups: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        groups.setdefault(heading(outcome.task), []).append(outcome)
    return {name: episode_rows(groups[name], exact) for name in sorted(groups)}


def strategy_table(outcomes: Sequence[Outcome], environment: Environment) -> dict[str, Any]:
    """How often each action is taken in the last episode, by situation and opponent."""
    last = max(outcome.number for outcome in outcomes)
    counts: dict[tuple[str, str], Counter[str]] = {}
    for outcome in (outcome for outcome in outcomes if outcome.number == last):
        for observation, action, _ in outcome.played.transcript.turns:
            if situation := environment.situation(observation):
                cell = counts.setdefault((situation, environment.category(outcome.task)), Counter())
                cell.update({action: outcome.weight})
    table: dict[str, Any] = {}
    for (situation, category), cell in sorted(counts.items()):
        table.setdefault(situation, {})[category] = {action: n / cell.total() for action, n in sorted(cell.items())}
    return table
