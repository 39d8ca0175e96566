"""Attention over a prefix tree, as an attention function that stock `transformers` models can use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface

from mage.models.local.tree import Blocks, Indices

TREE_ATTENTION = "mage_tree"

Store = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]
"""Takes a layer's new keys and values, and returns all that the layer has."""


@dataclass
class TreePlan:
    """How one forward pass attends. With no `keys`, it is one plain causal sequence."""

    keys: Tensor | None = None
    bias: Tensor | None = None
    store: Store | None = None
    layers_served: int = 0
    trunk_output: Tensor | None = None
    """What the frozen lower layers make of these nodes, so that they need not run."""
    stops_at_trunk: bool = False

    @classmethod
    def of(cls, blocks: Blocks, keys: Indices, device: torch.device, store: Store | None = None) -> "TreePlan":
        visible = torch.from_numpy(blocks.visible).to(device)
        bias = torch.where(visible, 0.0, -torch.inf).unsqueeze(1)
        return cls(torch.from_numpy(keys).to(device).flatten(), bias, store)


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float | None) -> Tensor:
    repeats = query.shape[1] // key.shape[1]
    if repeats > 1 and query.device.type != "cpu":  # masked grouped attention has no fast GPU kernel
        key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
    grouped = query.shape[1] != key.shape[1]
    return functional.scaled_dot_product_attention(
        query, key, value, attn_mask=bias, is_causal=bias is None, scale=scale, enable_gqa=grouped
    ).transpose(1, 2)


def tree_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: object,
    *,
    tree_plan: TreePlan,
    scaling: float | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    """Inputs are (1, head, token, channel), and the output is (1, token, head, channel)."""
    plan = tree_plan
    plan.layers_served += 1
    if plan.keys is None or plan.bias is None:
        return _attend(query, key, value, None, scaling).contiguous(), None
    blocks, _heads, size, width = plan.bias.shape
    tokens = query.shape[2]
    query, key, value = (part[0].transpose(0, 1) for part in (query, key, value))
    if plan.store:
        key, value = plan.store(module.layer_idx, key, value)
    plan.bias = plan.bias.to(value.dtype)
    query = functional.pad(query, (0, 0, 0, 0, 0, blocks * size - tokens)).unflatten(0, (blocks, size))
    key, value = (part.index_select(0, plan.keys).unflatten(0, (blocks, width)) for part in (key, value))
    output = _attend(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), plan.bias, scaling)
    return output.flatten(0, 1)[None, :tokens].contiguous(), None


AttentionInterface.register(TREE_ATTENTION, tree_attention)
