"""How many calls a run will make to its frozen player, for `--dry-run`."""

import math
from statistics import fmean

from mage.config.recipe import Recipe
from mage.evaluation.survey import survey
from mage.rollout.mixture import Mixture
from mage.starter.kit import EXTRA_EPISODES

_FINAL_PLAYS, _CONTROL_PLAYS = 2, 4  # before and after training; own, no and swapped memory, and the untrained writer


def estimated_calls(mixture: Mixture, recipe: Recipe) -> dict[str, int]:
    """For each stage of a whole run, if no two prompts were equal and episodes were as long as in random play."""
    training, guard, scoring = recipe.training, recipe.guard, recipe.eval
    turns = mixture.each(lambda _, runner: survey(runner, False).turns)
    trained_turns = fmean(list(turns.values()), [mixture.weights[label] for label in turns])
    long_groups = int(training.overrun * training.groups)
    episodes = training.batch_size * (training.groups * recipe.episodes + long_groups * EXTRA_EPISODES)
    checks = 1 + math.ceil(training.updates / guard.every) if guard.every else 0
    plays = _FINAL_PLAYS + _CONTROL_PLAYS * scoring.controls
    calls = {
        "training": training.updates * episodes * trained_turns,
        "validation": checks * guard.samples * recipe.episodes * trained_turns,
        "the final scores": plays * scoring.samples * (scoring.episodes or recipe.episodes) * sum(turns.values()),
    }
    if scoring.controls and not mixture.first.log:  # on its own reflections, and on transcripts
        length = scoring.episodes or recipe.episodes
        calls["the player alone"] = scoring.samples * (2 * length * sum(turns.values()) + (length - 1) * len(turns))
    return {stage: round(count) for stage, count in calls.items()}


def describe_calls(calls: dict[str, int], recipe: Recipe) -> str:
    stages = ", ".join(f"{count:,} in {stage}" for stage, count in calls.items())
    line = f"The player {recipe.player.model} gets up to about {sum(calls.values()):,} calls: {stages}."
    if not recipe.player.temperature:
        line += " Equal prompts are asked once, so a task whose episodes repeat takes far fewer."
    if recipe.player.base_url and not (recipe.serving.max_requests or recipe.serving.max_tokens):
        line += " Nothing caps them: set serving.max_requests or serving.max_tokens."
    return line
