"""The paper's return: what each episode pays on its last turn, discounted over turns and over episodes."""

from collections.abc import Sequence

from mage.config.training import CreditSettings


def payments(rewards: Sequence[float], settings: CreditSettings) -> list[float]:
    """D: what each episode pays on its last turn."""
    if settings.reward == "cumulative":
        return list(rewards)
    return [reward - previous for reward, previous in zip(rewards, [0.0, *rewards], strict=False)]


def discounted_returns(rewards: Sequence[float], turns: Sequence[int], settings: CreditSettings) -> list[list[float]]:
    """G(n, t) for each episode and turn."""
    values: list[list[float]] = []
    following = 0.0
    for paid, count in zip(reversed(payments(rewards, settings)), reversed(turns), strict=True):
        at_end = paid + settings.traj_gamma * following
        values.append([settings.step_gamma**wait * at_end for wait in reversed(range(max(1, count)))])
        following = values[-1][0]
    return values[::-1]
