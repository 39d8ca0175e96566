"""One configuration for every small task: the settings that a recipe leaves out, from a survey of random play.

Nothing here reads what an environment says. It uses only sizes: of rewards, action lists, episodes and the model.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from mage.config.agent import ReflectionSettings
from mage.config.base import given
from mage.config.loading import amend, under
from mage.config.recipe import Recipe
from mage.training.survey import Survey

Values = dict[str, Any]

_WORDS_PER_CALL = 16  # that cost as much as a call does
_PLAYER_CALLS = 192  # in an update
_QUOTED_SHARE = 0.6  # of the longest episode
_WIDEST_QUOTER = 1024  # models up to about half a billion parameters
_LEARNT_WITH = (
    "memory.history_window",
    "memory.reflection_max_len",
    "memory.reflection_sees_memory",
    "model.lora_layers",
    "model.starter.head_width",
    "model.starter.layers",
    "model.starter.sentences",
    "model.starter.vocabulary",
    "model.starter.weight_scale",
    "model.starter.width",
    "prompts.brief",
    "reflection.advice",
    "reflection.form",
)


@dataclass(frozen=True)
class Pretrained:
    layers: int
    width: int
    on_cpu: bool


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def _clipped(value: float, low: int, high: int) -> int:
    return min(high, max(low, round(value)))


_keywords = attrgetter("diagnosis_words", "remedy_words")


def _quotes(recipe: Recipe, survey: Survey, model: Pretrained | None) -> bool:
    """Free text is for a model that can write, or is taught to by a hook, or must pass the user's keyword check."""
    if given(recipe, "reflection.form"):
        return recipe.reflection.form == "quote"
    has_keywords = _keywords(recipe.reflection) != _keywords(ReflectionSettings())
    prompts = recipe.prompts
    is_instructed = prompts.folder or prompts.thinking_tokens or _writes_actions(recipe, survey)
    can_write = model and (model.width > _WIDEST_QUOTER or is_instructed or recipe.sampling.vllm_url)
    return recipe.memory.reflects and not (survey.scripted_words or has_keywords or can_write)


def _scales(survey: Survey, reward_scale: float) -> Values:
    """Returns are divided by their spread, so the settings in units of reward follow it too."""
    values: Values = {
        "credit.normalize": "global",  # by opponent, it would reweight the mix and move the best policy
        "credit.step_gamma": 1.0 if survey.turns < 4 else 0.95,
        "loss.action_entropy": _rounded(min(0.2, 0.36 / math.log(max(2, survey.actions)))),
        "loss.entropy_decay_fraction": 1.0,
    }
    if not survey.lists_actions:  # free text has a whole vocabulary to earn the bonus from
        values["loss.action_entropy"] = 0.01
    if survey.spread:
        fifth = _rounded(0.2 * reward_scale * survey.spread)
        values |= {"credit.std_floor": fifth, "credit.invalid_penalty": fifth}
    return values


def _memory(recipe: Recipe, survey: Survey, quotes: bool, model: Pretrained | None) -> Values:
    if not (recipe.episodes > 1 and recipe.memory.mode != "none"):
        return {}
    values: Values = {
        "memory.history_window": min(3, recipe.episodes - 1),  # a fuller window would never be trained on
        "training.overrun": 0.25 if recipe.memory.history_window and not recipe.protocol.stop_at_win else 0.0,
    }
    if quotes:
        cap = _clipped(1.25 * survey.episode_words, 16, 24 if model and model.on_cpu else 48)
        return values | {
            "reflection.form": "quote",
            "memory.reflection_max_len": cap,
            "memory.reflection_sees_memory": False,
            "loss.reflection_kl": 0.0,  # the mask keeps it readable
        }
    if not model:
        cap = _clipped(1.5 * survey.scripted_words or 48, 16, 128)
        values |= {
            "memory.reflection_max_len": cap,
            "loss.reflection_kl": 0.3,
        }
    return values


def _members(recipe: Recipe, otherwise: int) -> int:
    return recipe.training.batch_size if given(recipe, "training.batch_size") else otherwise


def _batch(recipe: Recipe, survey: Survey, calls: int) -> Values:
    """About the work of `calls` short calls. Many tasks matter more than large groups, until few find a reward."""
    members = _members(recipe, 4 if survey.actions <= 8 else 8)
    per_group = members * recipe.episodes * (survey.turns + 1 + survey.episode_words / _WORDS_PER_CALL)
    groups = _clipped(calls / (4 if survey.is_slow else 1) / per_group, 4, 128)
    return {
        "training.batch_size": members,
        "training.groups": groups,
        "guard.samples": _clipped(groups * members, 32, 256) * survey.environments,  # each is also watched alone
    }


def _writes_actions(recipe: Recipe, survey: Survey) -> bool:
    """The forecast would then garble them, since no mask keeps its tokens out."""
    return not recipe.player.model and (recipe.actions.mode == "free" or not survey.lists_actions)


def _starter(recipe: Recipe, survey: Survey, quotes: bool) -> Values:
    writes = (recipe.memory.reflects and not quotes) or _writes_actions(recipe, survey)
    values = _batch(recipe, survey, 3072) | {
        "warm_start.steps": 200 if writes or survey.demonstrates else 40,
        "warm_start.batch_size": 8,
        "training.updates": 300,
        "training.patience": 40,
        "training.learning_rate": 0.002,
        "training.epochs": 2,
        "guard.every": 10,
    }
    if writes:  # it must spell, so its tokens are words
        return values
    return values | {
        "loss.forecast": 1.0,
        "model.starter.sentences": 256,
        "model.starter.head_width": 16,
        "model.starter.weight_scale": 1.0,
    }


def _pretrained(recipe: Recipe, survey: Survey, quotes: bool, model: Pretrained) -> Values:
    values = _batch(recipe, survey, 512 if model.on_cpu else 3072) | {
        "training.updates": 40 if model.on_cpu else 300,
        "training.epochs": 2,
        "training.patience": 15 if model.on_cpu else 40,
        "training.learning_rate": _rounded((0.5 if recipe.model.uses_lora else 0.005) / model.width),
        "guard.every": 5 if model.on_cpu else 10,
    }
    if quotes and recipe.episodes > 1:  # the warm start shows it how to quote, and needs no instructions beside it
        values |= {
            "prompts.brief": True,
            "loss.forecast": 0.0 if _writes_actions(recipe, survey) else 1.0,
            "warm_start.steps": 40,
            "warm_start.batch_size": 4,
            "warm_start.learning_rate": _rounded(2.3 * values["training.learning_rate"]),
        }
    if model.on_cpu and recipe.model.uses_lora:
        values |= {
            "model.lora_layers": min(model.layers, max(8, model.layers // 4)),
            "training.overrun": 0.0,
        }
    return values


def _writer_alone(recipe: Recipe, survey: Survey, quotes: bool, values: Values) -> Values:
    """For a frozen player, whose every new prompt is paid for. `values` are those for a model that also acts."""
    members = _members(recipe, 8)
    groups = _clipped(_PLAYER_CALLS / (members * recipe.episodes * max(1.0, survey.turns)), 2, 8)
    own: Values = {
        "training.batch_size": members,
        "training.groups": groups,
        "training.overrun": 0.0,  # the player needs no practice with a sliding window
        "training.updates": min(60, values["training.updates"]),
        "training.patience": 15,
        "guard.every": 5,
        "guard.samples": _clipped(groups * members, 32, 64) * survey.environments,
        "eval.samples": 200,
        "loss.forecast": 0.0,
    }
    if quotes:  # a reflection that held the whole episode would leave the writer nothing to learn
        cap = _clipped(_QUOTED_SHARE * survey.episode_words, 8, values["memory.reflection_max_len"])
        own |= {
            "memory.reflection_max_len": cap,
            "warm_start.steps": 0,
            # A player may be unable to infer what to do from the facts, or to tell which advice is newer.
            "reflection.advice": recipe.warm_start.quotes != "last",  # which would show nothing but advice
            "memory.history_window": 1,
            "loss.reflection_entropy": 0.1,
        }
    return own


def with_env_scales(recipe: Recipe, surveys: Mapping[str, Survey]) -> Recipe:
    """Give several environments' rewards a spread of 1, so that one floor and one penalty suit them all."""
    if len(surveys) == 1:
        return recipe
    scales = {label: _rounded(1 / survey.spread) for label, survey in surveys.items() if survey.spread}
    return amend(recipe, {"credit.env_scales": scales | recipe.credit.env_scales})


def inherited(recipe: Recipe, source: Recipe) -> Recipe:
    """Keep what the run that this one starts from learnt with, since either recipe may have left it out."""
    if not (recipe.derive or source.derive):
        return recipe
    return under(recipe, {key: attrgetter(key)(source) for key in _LEARNT_WITH})


def derived(recipe: Recipe, survey: Survey, model: Pretrained | None) -> Recipe:
    """`model` is None for the starter model. Given keys win."""
    quotes = _quotes(recipe, survey, model)
    values = _scales(survey, recipe.protocol.reward_scale) | _memory(recipe, survey, quotes, model)
    values |= _pretrained(recipe, survey, quotes, model) if model else _starter(recipe, survey, quotes)
    if recipe.player.model:
        values |= _writer_alone(recipe, survey, quotes, values)
    values["guard.threshold"] = 0.3  # frequent checks of a small holdout would otherwise raise false alarms
    if given(recipe, "training.updates") or not recipe.guard.every:
        del values["training.patience"]
    if given(recipe, "guard.action") or given(recipe, "guard.questions"):
        del values["guard.threshold"]
    return under(recipe, values)
