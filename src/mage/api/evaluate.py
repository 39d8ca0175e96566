"""`mage.evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

from mage.agent.policy import Policy
from mage.config.loading import load_recipe
from mage.core.errors import InputError, suggest
from mage.evaluation.writer import UNTRAINED_WRITER
from mage.rollout.scripted import named_agent
from mage.runs.assembly import open_runner
from mage.runs.checkpoint import STATE, Checkpoint
from mage.runs.policies import make_policy, stored_agent
from mage.runs.scoring import Control, adaptation, recipe_of, regression_test
from mage.runs.untrained_writer import first_checkpoint, ghostwritten

Mode = Literal["adaptation", "regression_test"]


def _one_of(value: str | None, kind: Any, name: str) -> None:
    if value is not None and value not in get_args(kind):
        raise InputError(f"Unknown {name} {value!r}. {suggest(value, get_args(kind))}")


def evaluate(
    recipe: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    checkpoint: str | Path | None = None,
    agent: str | None = None,
    model: str | None = None,
    base_url: str | None = None,
    control: Control | None = None,
    mode: Mode = "adaptation",
) -> dict[str, Any]:
    """Do what `mage eval` does, and return what `--json` prints. `overrides` maps dotted keys to values."""
    _one_of(control, Control, "control")
    _one_of(mode, Mode, "mode")
    if sum(map(bool, (checkpoint, agent, model))) > 1:
        raise InputError("Give only one of --checkpoint, --agent and --model.")
    if base_url and not model:
        raise InputError("--base-url needs --model, the name that the server knows the model by.")
    if mode == "regression_test" and (control or not checkpoint):
        raise InputError("--mode regression_test needs --checkpoint, and takes no --control.")
    overrides = dict(overrides or {}) | ({"model.name": model} if model else {})
    overrides |= {"model.base_url": base_url} if base_url else {}
    stored = stored_agent(checkpoint) if checkpoint else None
    if stored and mode == "regression_test" and not (stored.path / STATE).is_file():
        raise InputError(f"{stored.path} is an export, which holds no holdout scores. Give the run instead.")
    if stored:
        settings = recipe_of(stored, recipe, overrides)
    elif recipe:
        settings = load_recipe(recipe, overrides)
    else:
        raise InputError("Give a recipe or --checkpoint, as in: mage eval --checkpoint latest")
    temperature, precision = settings.eval.temperature, settings.training.mixed_precision
    first = first_checkpoint(stored, settings) if control == UNTRAINED_WRITER else None
    with open_runner(settings) as runner:
        ghost = None
        if stored:
            loaded = stored.load(settings.model, precision).at(temperature)
            policy: Policy = loaded
            ghost = ghostwritten(loaded, Checkpoint(stored.path), first) if first else None
        elif agent:
            policy = named_agent(agent, runner.prompter)
        else:
            policy = make_policy(settings.model, settings.serving, temperature, precision)
        if stored and mode == "regression_test":
            return regression_test(runner, settings, policy, Checkpoint(stored.path))
        deterministic = agent.lower() != "random" if agent else not (temperature or settings.model.base_url)
        return adaptation(runner, settings, policy, control, deterministic, ghost)
