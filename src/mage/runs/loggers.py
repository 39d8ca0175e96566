"""Send each update's row to TensorBoard and Weights & Biases."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from uuid import uuid4

from mage.config.recipe import Recipe
from mage.core.atomic import write_text, writing
from mage.core.errors import InputError, missing_extra
from mage.runs.folder import RunFolder

EVENTS = "tensorboard"
WANDB_ID = ".wandb-id"
_NOT_CURVES = ("update", "founders", "generation", "guard/falls")

Logger = Callable[[int, dict[str, float]], None]


def scalars(value: Any, name: str = "") -> dict[str, float]:
    """The numbers in a row, named by their path. Lists count from 1, as episodes do."""
    if re.sub(r"^by_env/[^/]+/", "", name) in _NOT_CURVES:
        return {}
    if isinstance(value, Mapping | list):
        parts = value.items() if isinstance(value, Mapping) else enumerate(value, 1)
        prefix = name and f"{name}/"
        return {path: n for key, part in parts for path, n in scalars(part, f"{prefix}{key}").items()}
    return {name: value} if isinstance(value, int | float) else {}


@contextmanager
def _tensorboard(folder: RunFolder) -> Iterator[Logger]:
    try:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer.event_file_writer import EventFileWriter
    except ImportError:
        raise missing_extra("tensorboard", "logging.tensorboard") from None
    writer, held = None, ExitStack()

    def log(update: int, values: dict[str, float]) -> None:
        nonlocal writer
        when = {"step": update, "wall_time": time.time()}
        with writing(folder.path / EVENTS):
            if writer is None:  # only now is it known where a resumed run starts
                writer = held.enter_context(closing(EventFileWriter(str(folder.path / EVENTS))))
                # TensorBoard drops what an earlier process logged from this update on.
                writer.add_event(Event(session_log=SessionLog(status=SessionLog.START), **when))
            summary = Summary(value=[Summary.Value(tag=tag, simple_value=n) for tag, n in values.items()])
            writer.add_event(Event(summary=summary, **when))
            writer.flush()

    with held:
        yield log


@contextmanager
def _wandb(recipe: Recipe, folder: RunFolder) -> Iterator[Logger]:
    try:
        import wandb
    except ImportError:
        raise missing_extra("wandb", "logging.wandb_project") from None
    id_file = folder.path / WANDB_ID
    if not id_file.is_file():
        write_text(id_file, uuid4().hex)
    try:
        run = wandb.init(
            project=recipe.logging.wandb_project,
            name=folder.path.resolve().name,
            id=id_file.read_text().strip(),
            resume="allow",
            reinit="create_new",
            config=recipe.model_dump(mode="json"),
            settings=wandb.Settings(console="off"),
        )
    except wandb.Error as error:
        raise InputError(
            f"logging.wandb_project: {str(error).rstrip('.')}. "
            "Check the name and run `wandb login`, or set WANDB_MODE=offline."
        ) from None
    with run:
        # Not wandb's own step, which cannot go back: a resumed run repeats the updates since its checkpoint.
        run.define_metric("*", step_metric="update")
        yield lambda update, values: run.log({"update": update, **values})


@contextmanager
def open_loggers(recipe: Recipe, folder: RunFolder, leads: bool) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Only the rank that `leads` logs."""
    with ExitStack() as stack:
        loggers: list[Logger] = []
        if leads and recipe.logging.tensorboard:
            loggers.append(stack.enter_context(_tensorboard(folder)))
        if leads and recipe.logging.wandb_project:
            loggers.append(stack.enter_context(_wandb(recipe, folder)))

        def log_row(row: Mapping[str, Any]) -> None:
            for logger in loggers:
                logger(row["update"], scalars(row))

        yield log_row
