"""Whole numbers as points on a line, for a task that has too many to learn one by one.

A number's rows, in the embeddings and in the head, are sines and cosines of its value. What is learnt of one number
then holds for its neighbours. The rows are never trained: each is seldom used, so its steps would be mostly noise.
"""

import math
from typing import Any

import torch

_SHORTEST_PERIOD = 3  # at 2, a sine is 0 on every whole number
_HEAD_SCALE, _COPY_SCALE = 2.0, 0.5


def spellings(highest: int) -> list[str]:
    """Each number bare, and then each after a space."""
    return [f"{space}{number}" for space in ("", " ") for number in range(highest + 1)]


def _rows(tokenizer: Any, highest: int) -> torch.Tensor:
    return torch.tensor([token for [token] in tokenizer(spellings(highest), add_special_tokens=False).input_ids])


def _waves(highest: int, count: int) -> torch.Tensor:
    """For each spelling. The longest period is so long that its wave rises over the whole range."""
    periods = torch.logspace(math.log2(_SHORTEST_PERIOD), math.log2(4 * highest), count, base=2)
    angles = 2 * math.pi * torch.arange(highest + 1).repeat(2)[:, None] / periods
    return 2**0.5 * torch.cat([angles.sin(), angles.cos()], 1)


def _copy_waves(attention: Any, used: int) -> None:
    """To attend to a number is then to favour it. Training would find the long waves soon, and the short ones late."""
    width = len(attention.o_proj.weight)
    attention.v_proj.weight.copy_(torch.eye(width // 2, width).repeat(2, 1))
    attention.o_proj.weight.zero_()[:used] = _COPY_SCALE * torch.eye(used, width // 2).repeat(1, 2)


@torch.no_grad()
def place_numbers(causal_lm: Any, tokenizer: Any, highest: int) -> None:
    """The waves take three quarters of the channels that tokens begin in. The rest say that it is a number."""
    embeddings, head = causal_lm.get_input_embeddings().weight, causal_lm.get_output_embeddings().weight
    rows, width = _rows(tokenizer, highest), head.shape[1]
    waves = _waves(highest, 3 * width // 16)
    used = waves.shape[1]
    embeddings[rows] = embeddings[rows[0]].clone()
    embeddings[rows, :used] = waves
    head[rows] = head[rows[[0, -1]]].repeat_interleave(highest + 1, 0)  # so that it can choose the space
    head[rows, :used] = _HEAD_SCALE * width**-0.5 * waves
    _copy_waves(causal_lm.model.layers[-1].self_attn, used)


def hold_numbers(causal_lm: Any, tokenizer: Any, highest: int) -> None:
    rows = _rows(tokenizer, highest)
    for table in (causal_lm.get_input_embeddings(), causal_lm.get_output_embeddings()):
        table.weight.register_hook(lambda gradient: gradient.index_fill(0, rows.to(gradient.device), 0))
