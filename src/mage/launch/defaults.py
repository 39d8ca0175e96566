"""The settings that a recipe leaves out, from a survey of random play.

Nothing here reads what an environment says. It uses only sizes: of rewards, action lists, episodes and the model.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter

from mage.config.agent import ReflectionSettings
from mage.config.base import given, given_or
from mage.config.loading import amend, under
from mage.config.recipe import Recipe
from mage.core.figures import clipped, rounded
from mage.evaluation.survey import Survey
from mage.starter.defaults import Values, for_many_moves, for_quoting, for_quoting_writer, for_starter, writes_actions

_PRETRAINED_CALLS, _CALLS_PER_STEP = 96, 20  # in an update and in a step, on a CPU
_WIDEST_FOR_MUON, _MUON_FACTOR = 1024, 2.5
_LONG = 9  # episodes
_EXACT_TURNS = 5  # in a longer episode, a replay makes up many moves, and a group tells more
_NOTE_TOKENS = {True: (40, 128), False: (96, 512)}  # the range of a free reflection's cap, by `on_cpu`
_LEARNT_WITH = (
    "memory.budget",
    "memory.history_window",
    "memory.reflection_max_len",
    "memory.reflection_sees_memory",
    "model.lora_alpha",
    "model.lora_experts",
    "model.lora_layers",
    "model.lora_rank",
    "model.name",
    "model.starter.head_width",
    "model.starter.layers",
    "model.starter.numbers",
    "model.starter.sentences",
    "model.starter.vocabulary",
    "model.starter.weight_scale",
    "model.starter.width",
    "prompts.brief",
    "prompts.reply_start",
    "reflection.advice",
    "reflection.form",
)


@dataclass(frozen=True)
class Pretrained:
    layers: int
    width: int
    on_cpu: bool


_keywords = attrgetter("diagnosis_words", "remedy_words")


def _quotes(recipe: Recipe, survey: Survey, model: Pretrained | None) -> bool:
    """The starter model cannot copy a fact, so it quotes, unless a hook teaches it or it must use the user's words."""
    if given(recipe, "reflection.form"):
        return recipe.reflection.form == "quote"
    is_checked = _has_own_keywords(recipe) or recipe.credit.keyword_penalty
    return recipe.memory.reflects and not (model or survey.scripted_words or is_checked)


def _has_own_keywords(recipe: Recipe) -> bool:
    return bool(_keywords(recipe.reflection) != _keywords(ReflectionSettings()))


def _scales(recipe: Recipe, survey: Survey) -> Values:
    """Returns are divided by their spread, so the settings in units of reward follow it too."""
    values: Values = {
        "credit.normalize": "global",  # by opponent, it would reweight the mix and move the best policy
        "credit.step_gamma": 1.0 if survey.turns < 4 else 0.95,
        "loss.action_entropy": rounded(min(0.2, 0.36 / math.log(max(2, survey.actions)))),
        "loss.entropy_decay_fraction": 1.0,
    }
    if writes_actions(recipe, survey) or recipe.prompts.thinking_tokens:
        values["loss.action_entropy"] = 0.01  # each free token has a whole vocabulary to earn the bonus from
    if survey.spread:
        fifth = rounded(0.2 * recipe.protocol.reward_scale * survey.spread)
        values |= {"credit.std_floor": fifth, "credit.invalid_penalty": fifth}
    if _has_own_keywords(recipe):  # to name the words is to ask for them
        values["credit.keyword_penalty"] = values.get("credit.invalid_penalty", recipe.credit.invalid_penalty)
    return values


def _remembers(recipe: Recipe) -> bool:
    return recipe.episodes > 1 and recipe.memory.mode != "none"


def note_within(budget: int, episodes: int, notes: int) -> int:
    """The cap that lets this many notes share a budget, or as many as a meta-episode has."""
    return max(budget // min(notes, episodes - 1), 8)


def _memory(recipe: Recipe, survey: Survey, quotes: bool, model: Pretrained | None) -> Values:
    if not _remembers(recipe):
        return {}
    values: Values = {}
    if model and recipe.episodes >= _LONG and not recipe.protocol.stop_at_win:  # it can afford few meta-episodes
        values["protocol.scored_episodes"] = recipe.episodes // 3
    if not recipe.memory.budget:
        values["memory.history_window"] = min(3, recipe.episodes - 1)  # a fuller window would never be trained on
        values["training.overrun"] = 0.25 if recipe.memory.history_window and not recipe.protocol.stop_at_win else 0.0
    if quotes:
        cap = clipped(1.25 * survey.episode_words, 16, 24 if model and model.on_cpu else 48)
        values |= {"reflection.form": "quote", "memory.reflection_sees_memory": False}
        values["loss.reflection_kl"] = 0.0  # the mask keeps it readable
    elif model:
        cap = clipped(1.5 * survey.scripted_words, *_NOTE_TOKENS[model.on_cpu])
        values |= {"memory.reflection_sees_memory": False}
        values["loss.reflection_kl"] = 0.0  # hindsight keeps it readable
    else:
        cap = clipped(1.5 * survey.scripted_words or 48, 16, 128)
        values["loss.reflection_kl"] = 0.3
    if budget := recipe.memory.budget:  # so that one note cannot push out most of the others
        cap = min(cap, note_within(budget, recipe.episodes, notes=5))
        values["memory.playbook_max_len"] = budget // 2
    return values | {"memory.reflection_max_len": cap}


def _takes_muon(recipe: Recipe, model: Pretrained) -> bool:
    """Where it has been measured. A learning rate that is given is taken to be Adam's."""
    if given(recipe, "training.optimizer"):
        return recipe.training.optimizer == "muon"
    is_measured = recipe.model.uses_lora and model.width <= _WIDEST_FOR_MUON and recipe.training.sharding != "fsdp"
    return is_measured and not given(recipe, "training.learning_rate")


def _pretrained(recipe: Recipe, survey: Survey, model: Pretrained) -> Values:
    """Hindsight teaches much from one play of a task, so many tasks matter more than groups, and steps are many."""
    has_own_credit = any(given(recipe, f"credit.{key}") for key in ("rule", "normalize"))
    needs_groups = survey.is_costly or survey.turns > _EXACT_TURNS or has_own_credit
    members = given_or(recipe, "training.batch_size", 4 if needs_groups else 1)
    calls = recipe.episodes * (survey.turns + 1)
    scale = 1 if model.on_cpu else 8
    groups = clipped(scale * _PRETRAINED_CALLS / (members * calls), 4, 128)
    rate = rounded((0.6 if recipe.model.uses_lora else 0.005) / model.width)
    values: Values = {
        "loss.hindsight": 1.0 if survey.turns > _EXACT_TURNS else 4.0,
        "loss.action_entropy": 0.0,  # hindsight tries every action
        "training.replays": 8 if survey.is_costly else 256,
        "training.batch_size": members,
        "training.groups": groups,
        "training.calls_per_step": scale * _CALLS_PER_STEP,
        "training.overrun": 0.0,
        "training.updates": (32 if recipe.episodes >= _LONG else 24) if model.on_cpu else 100,
        "training.patience": 0 if model.on_cpu else 20,  # so short a run gains most as its rate falls
        "training.learning_rate": rate,
        "guard.every": 4,
        "guard.samples": clipped(scale * 192 / calls, 8, 256) * survey.environments,
        "eval.samples": clipped(scale * 600 / calls, 48, 1000),
    }
    if members == 1 and not needs_groups:
        values["credit.rule"] = "running"
    if recipe.model.uses_lora:
        values |= {"model.lora_rank": 16, "model.lora_alpha": 32}
        values |= {"model.lora_layers": max(1, model.layers // 2)} if model.on_cpu else {}
    if _takes_muon(recipe, model):  # it leaves a plateau in far fewer steps
        values |= {"training.optimizer": "muon", "training.learning_rate": rounded(_MUON_FACTOR * rate)}
    if survey.demonstrates:
        values |= {"warm_start.steps": 40, "warm_start.batch_size": 4, "warm_start.learning_rate": rate}
    return values


def with_env_scales(recipe: Recipe, surveys: Mapping[str, Survey]) -> Recipe:
    """Give several environments' rewards a spread of 1, so that one floor and one penalty suit them all."""
    if len(surveys) == 1:
        return recipe
    scales = {label: rounded(1 / survey.spread) for label, survey in surveys.items() if survey.spread}
    return amend(recipe, {"credit.env_scales": scales | recipe.credit.env_scales})


def inherited(recipe: Recipe, source: Recipe) -> Recipe:
    """Keep what the run that this one starts from learnt with, since either recipe may have left it out."""
    keys = _LEARNT_WITH if recipe.derive or source.derive else ("model.lora_experts",)  # which a migration sets
    return under(recipe, {key: attrgetter(key)(source) for key in keys})


def derived(recipe: Recipe, survey: Survey, model: Pretrained | None) -> Recipe:
    """`model` is None for the starter model. Given keys win."""
    quotes = _quotes(recipe, survey, model)
    values = _scales(recipe, survey) | _memory(recipe, survey, quotes, model)
    values |= _pretrained(recipe, survey, model) if model else for_starter(recipe, survey, quotes)
    if survey.examples and quotes and _remembers(recipe) and not (model or recipe.player.model):
        values |= for_many_moves(recipe, survey, values)
    if model and quotes and recipe.episodes > 1:
        values |= for_quoting(recipe, survey, values)
    if recipe.player.model and (quotes or not model):
        values |= for_quoting_writer(recipe, survey, quotes, values)
    if given(recipe, "training.updates") or not recipe.guard.every:
        del values["training.patience"]
    return under(recipe, values)
