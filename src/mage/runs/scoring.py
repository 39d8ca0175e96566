"""Score an agent, test it for a regression, or compute what is possible."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

from mage.agent.playbook import save_playbook
from mage.agent.policy import Policy
from mage.config.loading import amend, load_recipe
from mage.config.recipe import Recipe
from mage.core.errors import InputError
from mage.evaluation.diagnosis import diagnose
from mage.evaluation.guard import Holdout, mean_score
from mage.evaluation.suite import Suite
from mage.evaluation.verdict import judge
from mage.evaluation.writer import UNTRAINED_WRITER
from mage.rollout.runner import Runner
from mage.runs.assembly import open_runner
from mage.runs.checkpoint import Checkpoint
from mage.runs.compatibility import check_same_holdout
from mage.runs.folder import CONFIG, RunFolder, read_config
from mage.runs.policies import StoredAgent

Control = Literal["no-memory", "swapped", "untrained-writer"]
_SHAPE_KEYS = {"name", "finetune", "lora_rank", "lora_alpha", "lora_layers", "starter"}


def recipe_of(stored: StoredAgent, recipe: str | Path | None, overrides: Mapping[str, Any]) -> Recipe:
    """The settings to play a stored agent with: its own, or a named recipe's around its own model and prompts."""
    if recipe is not None:
        kept = {**stored.settings.model_dump(mode="json"), "model": stored.model.model_dump(include=_SHAPE_KEYS)}
        return stored.amended(amend(load_recipe(recipe), kept), overrides)
    if not (stored.path / CONFIG).is_file():
        raise InputError(f"{stored.path} is an export, which names no environment. Give a recipe too.")
    return stored.amended(read_config(stored.path)[0], overrides)


def regression_test(runner: Runner, recipe: Recipe, policy: Policy, checkpoint: Checkpoint) -> dict[str, Any]:
    run = RunFolder(checkpoint.path.parent.parent)
    guard = ((run.exists and run.newest_checkpoint()) or checkpoint).state()["guard"]
    if not guard["best"]:
        raise InputError("This run never scored its holdout, so there is no best. Train with guard.every above 0.")
    check_same_holdout(read_config(checkpoint.path)[0], recipe)
    holdout = Holdout(runner, recipe.guard)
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


def adaptation(
    runner: Runner, recipe: Recipe, policy: Policy, control: Control | None, deterministic: bool, ghost: Policy | None
) -> dict[str, Any]:
    """`ghost` is the agent under the untrained-writer control."""
    suite = Suite(runner, recipe.eval)
    plain = suite.evaluate(policy, [control] if control and control != "untrained-writer" else [], deterministic)
    if path := recipe.eval.save_playbook:
        first = suite.assignments[0]
        # One more episode, so that the last one's reflection is written too.
        [meta] = runner.without_failures(runner.play([replace(first, tasks=[*first.tasks, first.tasks[-1]])], policy))
        save_playbook(meta.episodes[-1].memory, Path(path))
    if ghost:
        plain.add_control(UNTRAINED_WRITER, suite.evaluate(ghost, (), deterministic))
    shown = plain.controls[control] | {"memory_gain": plain.leads[control]} if control else plain.summary
    verdict = judge(plain.summary, plain.controls, plain.leads, recipe.memory, recipe.protocol)
    return shown | {"verdict": verdict, "diagnosis": diagnose(plain)}


def ceiling(recipe: Recipe) -> dict[str, float | None]:
    with open_runner(recipe, with_players=False) as runner:
        if values := Suite(runner, recipe.eval).ceilings:
            return asdict(values)
    raise InputError(
        f"{recipe.env.name} has no exact ceilings for this mix. They need a small game, and opponents "
        "whose move probabilities are known. Choose those with eval.mix."
    )
