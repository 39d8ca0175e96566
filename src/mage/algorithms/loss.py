"""The two objectives: PPO with entropy and KL, and imitation for the warm start. Both return sums."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from mage.config.training import LossSettings

_MAX_LOG_RATIO = 20.0


@dataclass(frozen=True)
class Chunk:
    """Some trained tokens. `policy` and `reference` are (position, vocabulary); the rest have one entry a token."""

    policy: Tensor
    reference: Tensor | None
    position: Tensor
    logprob: Tensor
    sampled: Tensor
    """The sampler's log-probability."""
    old: Tensor
    """The trainer's, before this update. It is `sampled` unless another program sampled."""
    is_action: Tensor
    count: Tensor
    positive: Tensor
    negative: Tensor
    forecast: Tensor


class Objective(Protocol):
    def needs_reference(self, is_action: bool) -> bool: ...

    def __call__(self, chunk: Chunk) -> tuple[Tensor, Mapping[str, Tensor]]:
        """The loss, and totals to log."""


class Imitation:
    def needs_reference(self, is_action: bool) -> bool:
        return False

    def __call__(self, chunk: Chunk) -> tuple[Tensor, Mapping[str, Tensor]]:
        return -((chunk.count + chunk.forecast) * chunk.logprob).sum(), {}


@dataclass(frozen=True)
class PolicyGradient:
    settings: LossSettings
    entropy_scale: float = 1.0
    importance_cap: float = 2.0
    rescored: bool = False
    """`Chunk.old` is the trainer's own score of another sampler's tokens, from before any step."""

    def needs_reference(self, is_action: bool) -> bool:
        return (self.settings.action_kl if is_action else self.settings.reflection_kl) > 0

    def __call__(self, chunk: Chunk) -> tuple[Tensor, Mapping[str, Tensor]]:
        settings = self.settings
        ratio = (chunk.logprob - chunk.old).clamp(max=_MAX_LOG_RATIO).exp()
        surrogate = chunk.positive * ratio.clamp(max=1 + settings.clip)
        surrogate = surrogate + chunk.negative * ratio.clamp(1 - settings.clip, settings.dual_clip)
        correction = (chunk.old - chunk.sampled).exp().clamp(max=max(1.0, self.importance_cap))

        rewarded = bool(settings.action_entropy or settings.reflection_entropy)
        # Entropy that is only logged needs no gradient, which would cost several sweeps of the vocabulary.
        with torch.set_grad_enabled(rewarded or chunk.reference is not None):
            probabilities = chunk.policy.exp()
            entropy = -(probabilities * chunk.policy).sum(-1)[chunk.position]
        kl = torch.zeros_like(entropy)
        if chunk.reference is not None:
            kl = (probabilities * (chunk.policy - chunk.reference)).sum(-1)[chunk.position]
        actions, others = chunk.count * chunk.is_action, chunk.count * (1 - chunk.is_action)
        bonus = self.entropy_scale * (settings.action_entropy * actions + settings.reflection_entropy * others)
        anchor = settings.action_kl * actions + settings.reflection_kl * others
        loss = (anchor * kl - bonus * entropy - correction * surrogate - chunk.forecast * chunk.logprob).sum()

        with torch.no_grad():
            return loss, {
                "action_tokens": actions.sum(),
                "reflection_tokens": others.sum(),
                "action_entropy": actions @ entropy,
                "reflection_entropy": others @ entropy,
                "anchored_tokens": chunk.count @ (anchor > 0).float(),
                "kl": (chunk.count * (anchor > 0)) @ kl,
                "logprob_gap": chunk.count @ ((chunk.old if self.rescored else chunk.logprob) - chunk.sampled).abs(),
                "clipped": chunk.count @ ((ratio - 1).abs() > settings.clip).float(),
            }
