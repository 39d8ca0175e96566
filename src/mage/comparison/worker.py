"""One job of a comparison, as a process: `python -m mage.comparison.worker RECIPE_FILE RUN_FOLDER`."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mage.comparison.rows import UNTRAINED
from mage.config.loading import load_recipe
from mage.config.recipe import Recipe
from mage.core.atomic import write_text
from mage.core.errors import InputError, RunError
from mage.core.keys import derive
from mage.evaluation.diagnosis import diagnose
from mage.evaluation.suite import Suite
from mage.evaluation.verdict import judge
from mage.report.folders import write_own_report
from mage.runs.assembly import open_runner
from mage.runs.folder import CONFIG, RunFolder, config_text
from mage.runs.launch import run_training
from mage.runs.listeners import Listeners
from mage.runs.policies import make_policy


def score_untrained(recipe: Recipe, folder: RunFolder) -> None:
    temperature = recipe.eval.temperature
    with folder.locked(), open_runner(recipe) as runner:
        write_text(folder.path / CONFIG, config_text(recipe, {}, folder.path))
        policy = make_policy(recipe.model, recipe.serving, temperature, recipe.training.mixed_precision)
        suite = Suite(runner, recipe.eval)
        if temperature:  # each seed samples afresh, on the same tasks and chance events
            suite.assignments = [replace(a, key=derive(a.key, recipe.seed)) for a in suite.assignments]
        scored = suite.evaluate(policy, deterministic=not (temperature or recipe.model.base_url))
        verdict = judge(scored.summary, {}, {}, recipe.memory, recipe.protocol)
        results = {"verdict": verdict, "diagnosis": diagnose(scored)}
        folder.write_results(results | {"after": scored.summary, "last_rewards": scored.last_rewards})


def _stop_with_parent() -> None:
    """The parent holds our stdin open, and the kernel closes it however the parent ends."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _log_progress(stage: str, done: int, total: int, _row: Mapping[str, Any]) -> None:
    print(f"{stage} {done}/{total}", flush=True)


def main(recipe_file: str, folder: str) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    logging.basicConfig(format="Warning: %(message)s")
    try:
        recipe = load_recipe(Path(recipe_file))
        if recipe.method in UNTRAINED:
            score_untrained(recipe, RunFolder(Path(folder)))
        else:
            run_training(recipe, Path(folder), resume=True, listeners=Listeners(write_own_report, _log_progress))
    except (InputError, RunError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
