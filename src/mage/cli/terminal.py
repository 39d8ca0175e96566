"""Printing. Text from users and models is never read as markup or as terminal commands."""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mage.core.figures import readable

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_STDOUT, _STDERR = 1, 2
_PIPED_WIDTH = 160
_LINES_WITHOUT_A_TERMINAL = 10


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


@contextmanager
def quiet_stdout() -> Iterator[TextIO]:
    """Send what environments, libraries and their child processes print to stderr. Yields the real stdout."""
    sys.stdout.flush()
    with os.fdopen(os.dup(_STDOUT), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as results:
        os.dup2(_STDERR, _STDOUT)
        try:
            with redirect_stdout(sys.stderr):
                yield results
        finally:
            os.dup2(results.fileno(), _STDOUT)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for number, heading in enumerate(headings):
        table.add_column(
            Text(printable(heading)), justify="left" if number < text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH).print(table)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looks stderr up each time, since a live progress bar replaces it.
        print(f"Warning: {printable(record.getMessage())}", file=sys.stderr, flush=True)


def show_warnings() -> None:
    logger = logging.getLogger("mage")
    logger.propagate = False
    logger.handlers = [_Warnings() if os.environ.get("RANK", "0") == "0" else logging.NullHandler()]


def _figures(row: Mapping[str, Any]) -> str:
    if rewards := row.get("reward_by_episode"):
        shown = rewards if len(rewards) <= 5 else [rewards[0], rewards[-1]]
        return "reward " + " → ".join(readable(reward, signed=True, decimals=2) for reward in shown)
    return f"loss {row['loss']:.3f}" if "loss" in row else ""


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int, Mapping[str, Any]], None]]:
    """A live bar on stderr for each stage, or a few plain lines if that is not a terminal."""
    console, leads = Console(stderr=True), os.environ.get("RANK", "0") == "0"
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
