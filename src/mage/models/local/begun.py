"""Begin each masked choice for a model that was never trained to answer with a bare action."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mage.agent.parsing import END_THINK, THINK
from mage.agent.policy import Policy, Reply, Request


@dataclass(frozen=True)
class Begun:
    """A chat model's first token is seldom an action, so a mask on it measures little but the action's spelling."""

    policy: Policy
    start: str

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        replies = self.policy.answer([self._begun(request) for request in requests])
        return [
            self._bare(reply) if ask.prompt.choices else reply for ask, reply in zip(requests, replies, strict=True)
        ]

    def _begun(self, request: Request) -> Request:
        choices = tuple(f"{self.start} {choice}" for choice in request.prompt.choices)
        return replace(request, prompt=request.prompt._replace(choices=choices))

    def _bare(self, reply: Reply) -> Reply:
        thought = "".join(reply.text.partition(END_THINK)[:2]) if reply.text.startswith(THINK) else ""
        answer = reply.text.removeprefix(thought).lstrip()
        return replace(reply, text=thought + answer.removeprefix(self.start).removeprefix(" "))
