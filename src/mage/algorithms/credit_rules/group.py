"""The default: an action answers for the rewards that follow it, less the group's mean at the same turn.

Delay draws a return toward the group's worst ending, so it never pays, and a constant added to every episode changes
nothing. A member that has finished stays in the mean with its last turn's return.
"""

from collections.abc import Sequence

import numpy as np

from mage.algorithms.credit_rules import CreditRule
from mage.algorithms.group import Floats, Group


def _discounted(rewards: Sequence[float], floor: float, gamma: float) -> list[float]:
    """What is still to come at each turn. The last reward is discounted toward `floor`, not toward 0."""
    values, following = [], -floor
    for reward in reversed(rewards):
        following += reward
        values.append(following + floor)
        following *= gamma
    return values[::-1]


class TurnMean(CreditRule):
    def _earned(self, group: Group, member: int, episode: int, following: float | None) -> list[float]:
        """Each turn's reward. The last also has `following`, the return of the next episode, if there is one."""
        gamma = self.settings.traj_gamma
        # The next episode's differential reward takes back a share of this one's.
        weight = 1 - gamma if self.settings.reward == "differential" and following is not None else 1
        rewards = group.reward[group.calls(member, episode, "action")].tolist() or [group.scores[member, episode]]
        earned = [weight * reward for reward in rewards]
        earned[-1] += gamma * (following or 0.0)
        return earned

    def _floor(self, endings: Sequence[float]) -> float:
        return min(endings)

    def returns(self, group: Group) -> Floats:
        settings, values = self.settings, np.zeros(len(group.member))
        keeps_settled = settings.reward == "differential" and not settings.cancel_settled
        following: dict[int, float] = {}
        for episode in reversed(range(group.lengths.max())):
            playing = np.flatnonzero(group.lengths > episode).tolist()
            earned = {member: self._earned(group, member, episode, following.get(member)) for member in playing}
            floor = self._floor([rewards[-1] for rewards in earned.values()])
            for member, rewards in earned.items():
                own = _discounted(rewards, floor, settings.step_gamma)
                actions = group.calls(member, episode, "action")
                values[group.calls(member, episode, "reflection", "merge")] = following[member] = own[0]
                values[actions] = own[: len(actions)]
        if keeps_settled:
            values -= np.where(group.episode > 0, group.scores[group.member, group.episode - 1], 0.0)
        return values

    def advantages(self, group: Group, returns: Floats) -> Floats:
        gross, net, excess = returns.tolist(), (returns - group.penalty).tolist(), np.zeros(len(returns))
        for episode in range(group.lengths.max()):
            for kind in ("action", "reflection", "merge"):
                rows = [row for member in range(len(group.lengths)) if (row := group.calls(member, episode, kind))]
                for turn in range(max(map(len, rows), default=0)):
                    values = [net[row[turn]] if turn < len(row) else gross[row[-1]] for row in rows]
                    # Measured from one of them, equal values are exactly 0, with no rounding.
                    mean = sum(value - values[0] for value in values) / len(values)
                    for call in (row[turn] for row in rows if turn < len(row)):
                        excess[call] = net[call] - values[0] - mean
        return excess


PLUGIN = TurnMean
