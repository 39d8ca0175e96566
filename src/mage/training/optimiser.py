"""Adam for every weight, or Muon for the layers' matrices and Adam for the rest."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mage.models.local.network import Network

_BETAS = (0.9, 0.99)


def _matrices(network: Network) -> set[Tensor]:
    """Muon evens out a matrix's directions, which suits no table whose rows are tokens."""
    return {weight for layer in network.layers() for weight in layer.parameters() if weight.ndim == 2}


class Optimiser:
    def __init__(self, network: Network, weights: Mapping[str, Tensor], name: str, sharded: bool) -> None:
        matrices = _matrices(network) if name == "muon" else set()
        self._parts: list[torch.optim.Optimizer] = []
        if others := [weight for weight in weights.values() if weight not in matrices]:
            # The fused kernel cannot mix sharded and whole weights.
            self._parts.append(torch.optim.Adam(others, betas=_BETAS, fused=not sharded, foreach=False))
        if own := [weight for weight in weights.values() if weight in matrices]:
            self._parts.append(torch.optim.Muon(own, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw"))
        self._owners = {weight: part for part in self._parts for weight in part.param_groups[0]["params"]}

    def moments(self, weight: Tensor) -> dict[str, Any]:
        """What is remembered of a weight's gradients. Changing it changes the next step."""
        state: dict[str, Any] = self._owners[weight].state[weight]
        return state

    def zero_grad(self) -> None:
        for part in self._parts:
            part.zero_grad()

    def step(self, rate: float) -> None:
        for part in self._parts:
            part.param_groups[0]["lr"] = rate
            part.step()
