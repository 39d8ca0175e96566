"""Score an agent, test it for a regression, or compute what is possible."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, get_args

from mage.agent.playbook import save_playbook
from mage.agent.policy import Policy
from mage.config.loading import amend, load_recipe
from mage.config.recipe import Recipe
from mage.core.errors import InputError, suggest
from mage.evaluation.diagnosis import diagnose
from mage.evaluation.guard import Holdout, mean_score
from mage.evaluation.suite import Suite
from mage.evaluation.verdict import judge
from mage.evaluation.writer import UNTRAINED_WRITER
from mage.rollout.runner import Runner
from mage.rollout.scripted import named_agent
from mage.runs.assembly import open_runner
from mage.runs.checkpoint import STATE, Checkpoint
from mage.runs.compatibility import check_same_holdout
from mage.runs.folder import CONFIG, RunFolder, read_config
from mage.runs.policies import StoredAgent, make_policy, stored_agent
from mage.runs.untrained_writer import first_checkpoint, ghostwritten

Control = Literal["no-memory", "swapped", "untrained-writer"]
Mode = Literal["adaptation", "regression_test"]
_SHAPE_KEYS = {"name", "finetune", "lora_rank", "lora_alpha", "lora_layers", "starter"}


def recipe_of(stored: StoredAgent, recipe: str | Path | None, overrides: Mapping[str, Any]) -> Recipe:
    """The settings to play a stored agent with: its own, or a named recipe's around its own model and prompts."""
    if recipe is not None:
        kept = {**stored.settings.model_dump(mode="json"), "model": stored.model.model_dump(include=_SHAPE_KEYS)}
        return stored.amended(amend(load_recipe(recipe), kept), overrides)
    if not (stored.path / CONFIG).is_file():
        raise InputError(f"{stored.path} is an export, which names no environment. Give a recipe too.")
    return stored.amended(read_config(stored.path)[0], overrides)


def _regression_test(runner: Runner, policy: Policy, checkpoint: Checkpoint) -> dict[str, Any]:
    run = RunFolder(checkpoint.path.parent.parent)
    guard = ((run.exists and run.newest_checkpoint()) or checkpoint).state()["guard"]
    if not guard["best"]:
        raise InputError("This run never scored its holdout, so there is no best. Train with guard.every above 0.")
    check_same_holdout(read_config(checkpoint.path)[0], runner.recipe)
    holdout = Holdout(runner)
    scores = holdout.score(policy)
    falls = holdout.falls(guard["best"], scores)
    return {
        "regression": any(fall.confirmed for fall in falls),
        "fell": [str(fall) for fall in falls if fall.confirmed],
        "parts": [asdict(fall) for fall in falls],
        "scores": {part: mean_score(values) for part, values in scores.items()},
        "update": checkpoint.update,
        "best_update": guard["best_update"],
    }


def _adaptation(
    runner: Runner, policy: Policy, control: Control | None, deterministic: bool, ghost: Policy | None
) -> dict[str, Any]:
    """`ghost` is the agent under the untrained-writer control."""
    suite = Suite(runner)
    plain = suite.evaluate(policy, [control] if control and control != "untrained-writer" else [], deterministic)
    if path := runner.recipe.eval.save_playbook:
        first = suite.assignments[0]
        # One more episode, so that the last one's reflection is written too.
        [meta] = runner.without_failures(runner.play([replace(first, tasks=[*first.tasks, first.tasks[-1]])], policy))
        save_playbook(meta.episodes[-1].memory, Path(path))
    if ghost:
        plain.add_control(UNTRAINED_WRITER, suite.evaluate(ghost, (), deterministic))
    shown = plain.controls[control] | {"memory_gain": plain.leads[control]} if control else plain.summary
    verdict = judge(plain.summary, plain.controls, plain.leads, runner.recipe)
    return shown | {"verdict": verdict, "diagnosis": diagnose(plain)}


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
            return _regression_test(runner, policy, Checkpoint(stored.path))
        deterministic = agent.lower() != "random" if agent else not (temperature or settings.model.base_url)
        return _adaptation(runner, policy, control, deterministic, ghost)


def ceiling(recipe: Recipe) -> dict[str, float | None]:
    with open_runner(recipe, with_players=False) as runner:
        if values := Suite(runner).ceilings:
            return asdict(values)
    raise InputError(
        f"{recipe.env.name} has no exact ceilings for this mix. They need a small game, and opponents "
        "whose move probabilities are known. Choose those with eval.mix."
    )
