"""PPO's clipped ratio, with a dual clip where the advantage is negative."""

from typing import TYPE_CHECKING

from mage.algorithms.losses import Loss

if TYPE_CHECKING:
    from torch import Tensor

    from mage.algorithms.loss import Chunk


class Ppo(Loss):
    def __call__(self, chunk: "Chunk") -> "Tensor":
        ratio, settings = chunk.ratio, self.settings
        gain = chunk.positive * ratio.clamp(max=1 + settings.clip)
        return -(gain + chunk.negative * ratio.clamp(1 - settings.clip, settings.dual_clip))


PLUGIN = Ppo
