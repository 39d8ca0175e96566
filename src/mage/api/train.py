"""`mage.train`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mage.config.loading import load_with_origin
from mage.report.folders import write_own_report
from mage.runs.launch import choose_folder, run_training
from mage.runs.listeners import Listeners


def train(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    config: str | Path | None = None,
    out: str | Path | None = None,
    resume: bool = False,
) -> Path:
    """Do what `mage train` does, and return the run folder. `overrides` maps dotted keys to values."""
    settings, origin = load_with_origin(recipe, overrides, config)
    return run_training(settings, choose_folder(recipe, out, resume), resume, Listeners(write_own_report), origin).path
