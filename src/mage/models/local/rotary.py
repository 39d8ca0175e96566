"""LongRoPE has two sets of frequencies, and `transformers` picks by the longest call of a batch. Here none can."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mage.config.model import ModelSettings, short_context


def _as_if_long(rotary: Callable[..., Any], far: int, states: Tensor, position_ids: Tensor, **named: Any) -> Any:
    extended = torch.nn.functional.pad(position_ids, (0, 1), value=far)
    return tuple(table[:, :-1] for table in rotary(states, extended, **named))


def steady_positions(model: Any, settings: ModelSettings) -> None:
    """If any call may pass the model's short context, give every call the long frequencies."""
    config = model.config.get_text_config()
    short = short_context(config)
    if short and settings.context_limit(config) > short:
        for module in model.modules():
            if getattr(module, "rope_type", None) == "longrope":
                module.forward = partial(_as_if_long, module.forward, short)
