"""Derived settings for the starter model, and for any model that quotes as it does."""

from typing import Any

from mage.config.base import given, given_or
from mage.config.recipe import Recipe
from mage.core.figures import clipped, rounded
from mage.evaluation.survey import Survey

Values = dict[str, Any]

_WORDS_PER_CALL = 16  # that cost as much as a call does
_PLAYER_CALLS = 192  # in an update
_SEARCH_CALLS = 1152  # in an update
_MOST_GROUPS = 128
_QUOTED_SHARE = 0.6  # of the longest episode


def _batch(recipe: Recipe, survey: Survey, calls: int) -> Values:
    """About the work of `calls` short calls. Many tasks matter more than large groups, until few find a reward."""
    members = given_or(recipe, "training.batch_size", 4 if survey.actions <= 8 else 8)
    per_group = members * recipe.episodes * (survey.turns + 1 + survey.episode_words / _WORDS_PER_CALL)
    groups = clipped(calls / (4 if survey.is_slow else 1) / per_group, 4, _MOST_GROUPS)
    return {
        "training.batch_size": members,
        "training.groups": groups,
        "guard.samples": clipped(groups * members, 32, 256) * survey.environments,  # each is also watched alone
    }


def writes_actions(recipe: Recipe, survey: Survey) -> bool:
    """The forecast would then garble them, since no mask keeps its tokens out."""
    return not recipe.player.model and (recipe.actions.mode == "free" or not survey.lists_actions)


def for_many_moves(recipe: Recipe, survey: Survey, values: Values) -> Values:
    """Chance seldom finds the winning one of a game's many moves, so replays do. Each task teaches one answer."""
    members = given_or(recipe, "training.batch_size", 4 if given(recipe, "credit.rule") else 1)
    groups = clipped(_SEARCH_CALLS / (members * recipe.episodes * (survey.turns + 1)), 4, _MOST_GROUPS)
    whole = (
        values["memory.reflection_max_len"] if recipe.memory.budget else clipped(1.25 * survey.episode_words, 16, 512)
    )
    cap = given_or(recipe, "memory.reflection_max_len", whole)
    own: Values = {
        "loss.hindsight": 8.0,
        "loss.action_entropy": 0.0,
        "training.replays": 8 if survey.is_costly else clipped((survey.turns + 1) * survey.examples, 64, 2048),
        "credit.rule": "running" if members == 1 else "group",
        "training.batch_size": members,
        "training.epochs": 1,
        "training.groups": groups,
        "training.groups_per_step": max(1, groups // 4),
        "training.overrun": 0.0,
        "memory.reflection_max_len": cap,
        "warm_start.quotes": "random" if cap >= survey.episode_words else "last",
        "warm_start.steps": 100,
        "warm_start.batch_size": 4,
        "model.starter.width": 128,
        "model.starter.sentences": 2048,
        "model.starter.head_width": 16,
        "model.starter.weight_scale": 1.0,
    }
    if recipe.training.sharding == "fsdp":  # which takes neither of the following
        return own
    if not (given(recipe, "training.learning_rate") or given(recipe, "training.optimizer")):
        own |= {"training.optimizer": "muon", "training.learning_rate": 0.004}
    return own | {"training.freeze_writer": True}  # it keeps all that fits, and a noisy reward would have it drop clues


def for_starter(recipe: Recipe, survey: Survey, quotes: bool) -> Values:
    writes = (recipe.memory.reflects and not quotes) or writes_actions(recipe, survey)
    selects = recipe.warm_start.quotes != "random"  # after a few steps it would still stop at its first sentence
    values = _batch(recipe, survey, 3072) | {
        "warm_start.steps": 200 if writes or selects or survey.demonstrates else 40,
        "warm_start.batch_size": 8,
        "training.updates": 300,
        "training.patience": 40,
        "training.learning_rate": 0.002,
        "training.epochs": 2,
        "guard.every": 10,
    }
    # On a share of one batch, an environment's writer settles before its noisy reward says what to keep.
    values["training.groups"] = min(_MOST_GROUPS, values["training.groups"] * survey.environments)
    if writes:  # it must spell, so its tokens are words
        return values
    return values | {
        "loss.forecast": 1.0,
        "model.starter.sentences": 256,
        "model.starter.head_width": 16,
        "model.starter.weight_scale": 1.0,
    }


def for_quoting(recipe: Recipe, survey: Survey, values: Values) -> Values:
    """The warm start shows it how to quote, and it needs no instructions beside that."""
    return _batch(recipe, survey, 512) | {
        "prompts.brief": True,
        "warm_start.steps": 40,
        "warm_start.batch_size": 4,
        "warm_start.learning_rate": rounded(2 * values["training.learning_rate"]),
    }


def for_quoting_writer(recipe: Recipe, survey: Survey, quotes: bool, values: Values) -> Values:
    """For a frozen player, whose every new prompt is paid for. `values` are those for a model that also acts."""
    members = given_or(recipe, "training.batch_size", 8)
    groups = clipped(_PLAYER_CALLS / (members * recipe.episodes * max(1.0, survey.turns)), 2, 8)
    own: Values = {
        "training.batch_size": members,
        "training.groups": groups,
        "training.overrun": 0.0,  # the player needs no practice with a sliding window
        "training.updates": min(60, values["training.updates"]),
        "training.patience": 15,
        "guard.every": 5,
        "guard.samples": clipped(groups * members, 32, 64) * survey.environments,
        "eval.samples": 200,
        "loss.forecast": 0.0,
    }
    if quotes:  # a reflection that held the whole episode would leave the writer nothing to learn
        cap = clipped(_QUOTED_SHARE * survey.episode_words, 8, values["memory.reflection_max_len"])
        own |= {
            "memory.reflection_max_len": cap,
            "warm_start.steps": 0,
            # A player may be unable to infer what to do from the facts, or to tell which advice is newer.
            "reflection.advice": recipe.warm_start.quotes != "last",  # which would show nothing but advice
            "memory.history_window": 1,
            "loss.reflection_entropy": 0.1,
        }
    return own
