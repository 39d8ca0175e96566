"""The grammar of a choice among legal actions: a trie of their tokens, and free text from the first slot on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mage.agent.policy import Tokens
from mage.envs.slots import bracket_end, closing_bracket, fixed_parts, has_slot, read_parts
from mage.models.local.grammar import DONE, Choice, End, FreeText, State, forced


class Spelling(NamedTuple):
    """How one model writes."""

    tokens: Callable[[str], Tokens]
    continuation: Callable[[str], Tokens]
    """Tokens for text that does not begin a reply."""
    text: Callable[[Sequence[int]], str]
    turn_end: int
    stop_ids: frozenset[int]


def _parts(action: str) -> tuple[str, ...]:
    """The space before a slot is left to the model, since most tokens begin with theirs."""
    first, *rest = fixed_parts(action)
    return (first.rstrip(" "), *rest) if rest else (first,)


def _overlap(text: str, following: str) -> int:
    return next(size for size in range(len(following), -1, -1) if text.endswith(following[:size]))


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class _OpenAction(FreeText):
    """The rest of any of the actions that begin alike. It ends with the model's turn, or its closing bracket."""

    spelling: Spelling
    opening: Tokens
    listed: tuple[str, ...]
    templates: tuple[tuple[str, ...], ...]
    bracket: str | None

    def _written(self, tokens: Sequence[int], written: int) -> str:
        return self.spelling.text([*self.opening, *tokens[-written:]])

    def _end(self, text: str) -> End | None:
        """If the text holds a whole action. A token, or the model, may run on past that."""
        if text.rstrip() in self.listed:
            return DONE
        progress = [(read_parts(text, parts), len(parts)) for parts in self.templates]
        ends = [end for (found, end), needed in progress if found == needed]
        return End(run_on=text[max(ends) :]) if ends else None

    def _missing(self, text: str) -> str:
        """What the text lacks of the action that it has come furthest in."""
        options = [(-1, "")]
        for parts in self.templates:
            found, end = read_parts(text, parts)
            if found:
                begun = _overlap(text[end:], parts[found])
                options.append((sum(map(len, parts[:found])) + begun, "".join(parts[found:])[begun:]))
        return max(options, key=lambda option: option[0])[1]

    def after(self, tokens: Sequence[int], written: int) -> State:
        if tokens[-1] in self.stop_ids or written >= self.budget:
            text = self._written(tokens, written)
            return self._end(text) or forced(self.spelling.continuation(self._missing(text)), DONE)
        if self.bracket and self.bracket in self.spelling.text(tokens[-1:]):
            text = self._written(tokens, written)
            if bracket_end(text, self.bracket):
                return self._end(text) or self
        return self

    def is_cut_off(self, tokens: Sequence[int], written: int) -> bool:
        if tokens[-1] in self.stop_ids:
            return False
        text = self._written(tokens, written)
        return not (self.bracket and bracket_end(text, self.bracket) and self._end(text))


def _open_action(opening: Tokens, actions: Sequence[str], cap: int, spelling: Spelling) -> tuple[State, int]:
    listed = tuple(action for action in actions if not has_slot(action))
    templates = tuple(_parts(action) for action in actions if has_slot(action))
    budgets = [len(spelling.tokens(action)) + 1 - len(opening) for action in listed]
    for parts in templates:
        head, *between, _ = (len(spelling.tokens(part)) for part in parts)
        budgets.append(head - len(opening) + sum(between) + cap * (len(parts) - 1))
    bracket, *others = {closing_bracket(action) for action in actions}
    state = _OpenAction(
        max(budgets),
        spelling.stop_ids,
        spelling=spelling,
        opening=opening,
        listed=listed,
        templates=templates,
        bracket=None if others else bracket,
    )
    supplied = max(len(spelling.continuation("".join(parts[1:]))) for parts in templates)
    return state, len(opening) + state.budget + supplied


def choice_grammar(actions: Sequence[str], cap: int, spelling: Spelling) -> tuple[State, int]:
    """The grammar, and the tokens in its longest reply. `cap` is the budget of one slot."""
    beginnings = {action: spelling.tokens(_parts(action)[0]) for action in actions}
    openings = sorted({ids for action, ids in beginnings.items() if has_slot(action)}, key=len)
    root, longest, ends = Choice(), 0, []
    sharers: dict[Tokens, list[str]] = {}
    for action, ids in beginnings.items():
        opening = next((opening for opening in openings if ids[: len(opening)] == opening), None)
        if opening is None:
            ends.append(root.add((*ids, spelling.turn_end), DONE))
            longest = max(longest, len(ids) + 1)
        else:
            sharers.setdefault(opening, []).append(action)
    for opening, alike in sharers.items():
        state, length = _open_action(opening, alike, cap, spelling)
        if not opening:
            return state, length
        root.add(opening, state)
        longest = max(longest, length)
    for node in ends:
        if len(node.allowed) > 1:  # where it could go on, the model may end its turn in any of its ways
            for stop in sorted(spelling.stop_ids):
                node.add((stop,), DONE)
    return root, longest


def action_ids(text: str, actions: Sequence[str], spelling: Spelling) -> Tokens:
    """Tokens for `text` that the grammar admits: none of them spans the start of a slot."""
    ids = spelling.tokens(text)
    heads = [] if text in actions else [_parts(action)[0] for action in actions if has_slot(action)]
    heads = [head for head in heads if text.startswith(head)]
    if not heads or any(ids[: len(opening)] == opening for opening in map(spelling.tokens, heads)):
        return ids
    return spelling.tokens(heads[0]) + spelling.continuation(text.removeprefix(heads[0]))
