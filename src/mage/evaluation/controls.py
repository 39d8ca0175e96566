"""The controls that test adaptation: the same tasks, played on another memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Literal

from mage.agent.memory import BLANK, Memory
from mage.agent.policy import Policy
from mage.core.keys import derive
from mage.rollout.runner import Runner
from mage.rollout.trajectory import Assignment, MetaEpisode

Control = Literal["no-memory", "swapped"]
OWN = "own"


class _Lenders:
    """The memories that the agent wrote, to hand back to it."""

    def __init__(self, played: Sequence[MetaEpisode]) -> None:
        self._reached: dict[tuple[int, int], list[MetaEpisode]] = {}
        for meta in played:
            for number in range(len(meta.episodes)):
                self._reached.setdefault((meta.task.seat, number), []).append(meta)

    def swapped(self, borrower: MetaEpisode, number: int) -> Memory:
        """Another's, from the same seat. One that had stopped at a win by then lends nothing: its memory is shorter."""
        for at in range(number, -1, -1):
            if lenders := self._reached.get((borrower.task.seat, at)):
                rng = Random(derive(borrower.assignment.chance_key, "lender"))
                first, *others = rng.sample(lenders, min(2, len(lenders)))
                lender = others[0] if first is borrower and others else first
                return lender.episodes[at].memory
        return BLANK

    def assignment(self, arm: str, meta: MetaEpisode) -> Assignment:
        episodes = len(meta.assignment.tasks)
        if arm == "no-memory":
            return replace(meta.assignment, memories=[BLANK] * episodes)
        own = [episode.memory for episode in meta.episodes] if arm == OWN else []
        lent = [self.swapped(meta, number) for number in range(len(own), episodes)]
        return replace(meta.assignment, memories=own + lent)


def play_side_by_side(
    runner: Runner, policy: Policy, played: Sequence[MetaEpisode], controls: Sequence[Control]
) -> Mapping[str, list[MetaEpisode]]:
    """Play each task again under each control, and as `OWN` on the memories that the agent wrote in it.

    The arms go in one batch and in a random order, and none pauses to reflect. So they differ in memory alone, and
    whatever drifts with time or use meets them all alike.
    """
    lenders, arms = _Lenders(played), [OWN, *controls]
    order: list[tuple[str, MetaEpisode]] = []
    for meta in played:
        rng = Random(derive(meta.assignment.chance_key, "order"))
        order += [(arm, meta) for arm in rng.sample(arms, len(arms))]
    replayed = runner.play([lenders.assignment(arm, meta) for arm, meta in order], policy)
    by_arm: dict[str, list[MetaEpisode]] = {arm: [] for arm in arms}
    for (arm, first), again in zip(order, replayed, strict=True):
        by_arm[arm].append(first if arm == OWN and first.failure else again)
    return by_arm
