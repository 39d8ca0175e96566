"""Two policies as one agent: a frozen player with a trained writer, or a trained player with an earlier writer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from mage.agent.policy import Kind, Policy, Reply, Request

Source = Callable[[], Policy]
"""Gives a policy that is good until another source is called, so that two can take turns in one model's memory."""


@dataclass(frozen=True)
class Pair:
    """One policy acts, and another writes its reflections and merges."""

    actor: Source
    writer: Source

    @classmethod
    def of(cls, actor: Policy, writer: Policy) -> Self:
        return cls(lambda: actor, lambda: writer)

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        replies: dict[int, Reply] = {}
        for source, acts in ((self.actor, True), (self.writer, False)):
            own = {n: request for n, request in enumerate(requests) if (request.kind is Kind.ACTION) == acts}
            if own:
                replies.update(zip(own, source().answer(list(own.values())), strict=True))
        return [replies[n] for n in range(len(requests))]


def paired(player: Policy | None, model: Policy) -> Policy:
    """The agent whose trained part is `model`. With no frozen player, that is all of it."""
    return Pair.of(player, model) if player else model
