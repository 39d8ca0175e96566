"""What may be sampled next: thinking, then free text or a walk down the trie of legal actions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mage.agent.policy import Tokens

_TAIL_TOKENS = 12  # enough to hold any closing text


@dataclass(frozen=True, slots=True, eq=False)
class End:
    text: str | None = None
    """The reply, where it is not simply what the tokens spell."""


DONE, CUT_OFF = End(), End()


@dataclass(slots=True, eq=False)
class Choice:
    """A node of a trie. With one child, the token is forced, and the model is not asked."""

    children: dict[int, "State"] = field(default_factory=dict)
    allowed: Tokens = ()

    def add(self, tokens: Sequence[int], then: "State") -> None:
        first, *rest = tokens
        child = self.children.setdefault(first, Choice() if rest else then)
        self.allowed = tuple(self.children)
        if rest and isinstance(child, Choice):
            child.add(rest, then)


@dataclass(frozen=True, slots=True, eq=False)
class FreeText:
    """Any tokens, until the model ends its turn, writes `closer`, or spends the budget."""

    budget: int
    stop_ids: frozenset[int]
    on_stop: "State" = DONE
    on_budget: "State" = CUT_OFF
    closer: str = ""
    on_closer: "State" = DONE
    decode: Callable[[Sequence[int]], str] | None = None
    allowed: None = None

    def after(self, tokens: Sequence[int], written: int) -> "State":
        """The state once `written` tokens of this text, the last of `tokens`, exist."""
        if tokens[-1] in self.stop_ids:
            return self.on_stop
        if self.decode and self.closer in self.decode(tokens[-min(written, _TAIL_TOKENS) :]):
            return self.on_closer
        return self.on_budget if written >= self.budget else self


State = Choice | FreeText | End


def forced(tokens: Sequence[int], then: State) -> State:
    for token in reversed(tokens):
        then = Choice({token: then}, (token,))
    return then
