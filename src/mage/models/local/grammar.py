"""What may be sampled next: thinking, then free text or a walk down the trie of legal actions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mage.agent.policy import Tokens

_TAIL_TOKENS = 12  # enough to hold any closing text


@dataclass(frozen=True, slots=True, eq=False)
class End:
    text: str | None = None
    """The reply, where it is not simply what the tokens spell."""
    run_on: str = ""
    """What the tokens spell after the end of a whole action."""


DONE, CUT_OFF = End(), End()


class WideMask(tuple[int, ...]):
    """Allowed tokens, when they are much of a vocabulary. Many positions share one, so nothing is done to it twice."""

    @cached_property
    def indices(self) -> NDArray[np.int64]:
        return np.array(self)

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


@dataclass(slots=True, eq=False)
class Choice:
    """A node of a trie. With one child, the token is forced, and the model is not asked."""

    children: dict[int, "State"] = field(default_factory=dict)
    allowed: Tokens = ()

    def add(self, tokens: Sequence[int], then: "State") -> "Choice":
        """Returns the node at which the last token is chosen."""
        node = self
        for token in tokens[:-1]:  # a loop, since an action may have more tokens than the stack has room
            child = node._child(token, Choice())
            assert isinstance(child, Choice)
            node = child
        node._child(tokens[-1], then)
        return node

    def _child(self, token: int, default: "State") -> "State":
        if token not in self.children:
            self.children[token] = default
            self.allowed += (token,)
        return self.children[token]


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

    def is_cut_off(self, tokens: Sequence[int], written: int) -> bool:
        """Once the budget is spent: whether that, and not the model, ended the text."""
        return self.after(tokens, written) is self.on_budget


State = Choice | FreeText | End


def forced(tokens: Sequence[int], then: State) -> State:
    for token in reversed(tokens):
        then = Choice({token: then}, (token,))
    return then
