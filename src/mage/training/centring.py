"""Steps that leave a LoRA adapter's response to the average action prompt as it was.

Where a pretrained model acts, its hidden states are nearly the same for every prompt. A plain step then moves all
decisions one way, far faster than it tells them apart, and play collapses onto one action. So each adapter's
gradient and step lose their part along the mean of its inputs, and a much higher learning rate is safe.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mage.models.local.network import Network
from mage.training.cluster import Cluster


class _Adapter:
    def __init__(self, down: nn.Linear, up: nn.Linear) -> None:
        self.down, self.up = down.weight, up.weight
        self.inputs: Tensor | None = None
        self.total = torch.zeros_like(self.down[0])
        down.register_forward_pre_hook(self._keep)

    def _keep(self, _: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if torch.is_grad_enabled():
            self.inputs = arguments[0].detach().flatten(0, -2)


class Centring:
    def __init__(self, network: Network, cluster: Cluster) -> None:
        self._cluster = cluster
        layers = [
            module for module in network.model.modules() if isinstance(getattr(module, "lora_A", 0), nn.ModuleDict)
        ]
        self._adapters = [_Adapter(down, layer.lora_B[name]) for layer in layers for name, down in layer.lora_A.items()]

    def reset(self) -> None:
        for adapter in self._adapters:
            adapter.total.zero_()

    def observe(self, actions: Tensor) -> None:
        """`actions` counts the action tokens that were drawn from each row of the last forward pass."""
        for adapter in self._adapters:
            if adapter.inputs is not None and len(adapter.inputs) == len(actions):  # an expert sees only some rows
                adapter.total += actions @ adapter.inputs.float()
            adapter.inputs = None

    @contextmanager
    def step(self) -> Iterator[None]:
        """Centre the gradient, and then whatever step is taken inside: Adam's scaling would turn it again."""
        self._cluster.sum_in_place([adapter.total for adapter in self._adapters])
        held = []
        with torch.no_grad():
            for adapter in self._adapters:
                for weight, mean in ((adapter.down, adapter.total), (adapter.up, adapter.down @ adapter.total)):
                    assert weight.grad is not None
                    direction = normalize(mean, dim=0)
                    weight.grad -= torch.outer(weight.grad @ direction, direction)
                    held.append((weight, direction, weight @ direction))
        yield
        with torch.no_grad():
            for weight, direction, response in held:
                weight -= torch.outer(weight @ direction - response, direction)
