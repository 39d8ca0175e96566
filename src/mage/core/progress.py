"""How long work says how far it has come."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import progress
from rich.console import Console

from mage.core.figures import readable

_LINES_WITHOUT_A_TERMINAL = 10

Progress = Callable[[str, int, int, Mapping[str, Any]], None]
"""Told the stage, the steps done and due, and the latest figures."""


def silent(stage: str, done: int, total: int, row: Mapping[str, Any]) -> None:
    pass


def _figures(row: Mapping[str, Any]) -> str:
    if rewards := row.get("reward_by_episode"):
        shown = rewards if len(rewards) <= 5 else [rewards[0], rewards[-1]]
        return "reward " + " → ".join(readable(reward, signed=True, decimals=2) for reward in shown)
    return f"loss {row['loss']:.3f}" if "loss" in row else ""


@contextmanager
def progress_bar(shown: bool | None = True) -> Iterator[Progress]:
    """A live bar on stderr for each stage, or a few plain lines if that is not a terminal.

    None shows it only to a person: in a terminal or a notebook.
    """
    console, leads = Console(stderr=True), os.environ.get("RANK", "0") == "0"
    if shown is None:
        shown = console.is_terminal or console.is_jupyter
    if not shown:
        yield silent
        return
    columns = [
        progress.TextColumn("{task.description:<10}"),
        progress.BarColumn(bar_width=24),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[figures]}"),
    ]
    live = console.is_terminal and leads
    bar, tasks = progress.Progress(*columns, console=console, disable=not live, refresh_per_second=4), {}

    def show(stage: str, done: int, total: int, row: Mapping[str, Any]) -> None:
        if stage not in tasks:
            tasks[stage] = bar.add_task(stage, total=total, completed=done, figures="")
        bar.update(tasks[stage], completed=done, figures=_figures(row))
        if leads and not live and (done == total or (done and done % -(-total // _LINES_WITHOUT_A_TERMINAL) == 0)):
            print(f"{stage} {done}/{total} {_figures(row)}".strip(), file=sys.stderr, flush=True)

    with bar:
        yield show
