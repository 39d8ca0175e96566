"""Launch a run: check the recipe and the folder, build the parts, run the loop, and score the result."""

import glob
import os
from datetime import datetime
from pathlib import Path

from mage.algorithms.credit import credit_rule
from mage.algorithms.losses import loss_fn
from mage.config.base import given_values
from mage.config.files import visible_files
from mage.config.loading import Origin, amend
from mage.config.model import STARTER
from mage.config.names import short_name
from mage.config.recipe import Recipe
from mage.core.errors import InputError
from mage.envs.objects import Given
from mage.evaluation.guard import Holdout
from mage.evaluation.suite import Suite
from mage.models.remote.budget import Budget
from mage.rollout.mixture import Mixture
from mage.rollout.pool import Pool
from mage.rollout.schedule import MixedTasks
from mage.runs.assembly import open_mixture
from mage.runs.compatibility import check_resumable, continued, pin_latest, shipped_recipe
from mage.runs.deriving import derived_recipe, under_recipe
from mage.runs.folder import CONFIG, RUNS, SCORED, RunFolder, is_checkpoint, read_config
from mage.runs.listeners import Listeners
from mage.runs.player import check_writer_can_learn
from mage.runs.resuming import warn_of_edits, with_stored_files
from mage.training.stopping import StopSignal


def choose_folder(recipe: str | Path, out: str | Path | None, resume: bool) -> Path:
    """`out`, or a folder under ./runs named after the recipe: a new one, or the newest to resume."""
    if out:
        return Path(out).expanduser()
    path = Path(recipe)
    if resume and path.name == CONFIG and (path.parent / "checkpoints").is_dir():
        return path.parent
    name = short_name(recipe)
    earlier = [run for run in RUNS.glob(f"{glob.escape(name)}-{'[0-9]' * 8}-*") if RunFolder(run).exists]
    if resume and earlier:
        return max(earlier)
    if resume:
        raise InputError(f"There is no run of {name} under {RUNS.resolve()} to resume. Name one with --out.")
    return RUNS / f"{name}-{datetime.now():%Y%m%d-%H%M%S}"


def check_trainable(mixture: Mixture, recipe: Recipe) -> None:
    """Find bad input now, not after the model has loaded or the run has ended."""
    if recipe.model.base_url:
        raise InputError("A served model cannot be trained. Remove model.base_url, or use mage eval.")
    if recipe.eval.save_playbook:
        raise InputError("Training does not use eval.save_playbook. Give it to mage eval --checkpoint afterwards.")
    check_writer_can_learn(recipe)
    credit_rule(recipe.credit)
    loss_fn(recipe.loss)
    trained = mixture.trained
    if unknown := [label for label in recipe.credit.env_scales if recipe.envs and label not in mixture.runners]:
        raise InputError(f"credit.env_scales: no entry has the label {unknown[0]!r}. They are {recipe.env_title}.")
    MixedTasks(trained)
    trained.each(lambda _, runner: Pool.of(runner))
    mixture.each(lambda _, runner: Suite(runner, recipe.eval).check())
    if recipe.guard.every:
        Holdout(trained, recipe.guard, recipe.credit.env_scales)


def _check_folder(folder: RunFolder, recipe: Recipe, resume: bool) -> None:
    if is_checkpoint(folder.path):
        raise InputError(
            f"{folder.path} is a checkpoint. Resume its run folder, or begin a new run with training.start_from."
        )
    if folder.exists and resume and SCORED in read_config(folder.path)[1]:
        raise InputError(f"{folder.path} holds the scores of mage eval, and no training. Use another --out.")
    if folder.exists and resume:
        check_resumable(read_config(folder.path)[0], recipe, folder.path)
    elif folder.exists:
        raise InputError(f"{folder.path} already holds a run. Add --resume to continue it, or use another --out.")
    elif visible_files(folder.path):
        raise InputError(f"{folder.path} is not empty and is not a run. Use another --out.")


def run_training(
    recipe: Recipe,
    path: Path,
    resume: bool,
    listeners: Listeners,
    origin: Origin | None = None,
    given: Given = (),
) -> RunFolder:
    """With no `origin`, every key that was given counts as the user's own."""
    folder, origin = RunFolder(path), origin or Origin(None, given_values(recipe))
    stored, began_from = None, origin.shipped
    if resume and folder.exists:
        stored, versions = read_config(path)
        began_from = shipped_recipe(stored, versions)
        recipe = continued(stored, began_from, recipe, origin)
    if recipe.model.name != STARTER and Path(recipe.model.name).expanduser().is_dir():
        recipe = amend(recipe, {"model.name": str(Path(recipe.model.name).expanduser().resolve())})
    if (player := recipe.player).model and not player.base_url and Path(player.model).expanduser().is_dir():
        recipe = amend(recipe, {"player.model": str(Path(player.model).expanduser().resolve())})
    recipe = pin_latest(recipe, stored)
    if os.environ.get("RANK", "0") == "0":
        _check_folder(folder, recipe, resume)
    prompted_from = with_stored_files(recipe, folder) if stored else recipe
    stop, budget = StopSignal(), Budget(recipe.serving.max_requests, recipe.serving.max_tokens)
    with stop.listening(), open_mixture(prompted_from, budget, given=given) as mixture:
        if stored:
            warn_of_edits(recipe, mixture, folder)
        check_trainable(mixture, recipe)
        with stop.deferred():  # an import cannot be broken off cleanly
            from mage.runs.run import Run  # imports torch, which takes seconds

        settings = recipe if stored else derived_recipe(mixture, recipe)
        if settings != recipe:
            mixture = under_recipe(mixture, settings)
        run = Run(settings, mixture, folder, budget, listeners, stop, began_from)
        return run.complete(lambda each: _check_folder(each, recipe, resume))
