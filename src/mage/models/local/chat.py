"""Between text and tokens: chat templates, and the grammar of each reply."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

from mage.agent.parsing import END_THINK, THINK
from mage.agent.policy import Prompt, Record, Tokens
from mage.core.errors import InputError
from mage.envs.slots import fits
from mage.models.local.calling import Calling
from mage.models.local.choices import Spelling, action_ids, choice_grammar
from mage.models.local.grammar import Choice, End, FreeText, State, forced
from mage.models.local.quoting import Passage, Quoting, fitted
from mage.models.local.template import ChatTemplate

_ZERO_WIDTH_SPACE = "\u200b"
_LINE = re.compile(r"\n.*|.+")
_FULL_STOP = re.compile(r"(?<!\.)[.。]\s*\Z")
_TAG = re.compile(r"<.+>|\[.+\]")


class Encoded(NamedTuple):
    ids: Tokens
    grammar: State
    longest_reply: int
    opens_thinking: bool
    """The template has already written the opening tag."""


def _reset_saved_modes(tokenizer: Any) -> None:
    """A tokenizer is saved with the modes of its last use, which would cut, pad or garble a prompt."""
    tokenizer.split_special_tokens = False
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = False
        if getattr(backend.model, "dropout", None):
            backend.model.dropout = None


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, texts)) or "(?!)")


def _defused(text: str, tokens: re.Pattern[str]) -> str:
    text = text.encode(errors="replace").decode()
    return tokens.sub(lambda found: found[0][0] + _ZERO_WIDTH_SPACE + found[0][1:], text)


def _without_start(reply: str, prompt: Prompt) -> str:
    """The start makes the reply a sentence, so a full stop after a slot is the sentence's, and not the action's."""
    if not prompt.reply_start:
        return reply
    thought = "".join(reply.partition(END_THINK)[:2]) if reply.startswith(THINK) else ""
    action = reply.removeprefix(thought).lstrip().removeprefix(prompt.reply_start).removeprefix(" ")
    bare = _FULL_STOP.sub("", action)
    is_typed = action not in prompt.choices and any(fits(bare, choice) for choice in prompt.choices)
    return thought + (bare if is_typed else action)


class Chat:
    def __init__(self, tokenizer: Any, stop_ids: Sequence[int] = (), by_line: bool = False) -> None:
        """`by_line` promises that no token runs on past a line's end, so that each line is encoded only once."""
        self._line = lru_cache(maxsize=16384)(self._tokenized) if by_line else None
        if tokenizer.eos_token_id is None:
            raise InputError(f"The tokenizer of {tokenizer.name_or_path} has no end-of-sequence token.")
        _reset_saved_modes(tokenizer)
        self.tokenizer, self._template = tokenizer, ChatTemplate(tokenizer)
        added, ending = tokenizer.added_tokens_decoder, self._template.after_reply().lstrip()
        turn_ends = (id for id in self.tokens(ending)[:1] if id in added)
        self._turn_end: int = next(turn_ends, tokenizer.eos_token_id)
        self.stop_ids = frozenset([tokenizer.eos_token_id, self._turn_end, *stop_ids])
        self._template.stop_texts = [added[id].content for id in self.stop_ids if id in added]
        control = {id: token.content for id, token in added.items() if token.special}
        control = {id: text for id, text in control.items() if text not in (THINK, END_THINK)}
        self._silent = self.stop_ids | control.keys()
        self._thinking = self._template.thinking
        marks = {id: text for id, text in control.items() if any(text in part for part in self._thinking)}
        self._silent_but_marks, self._marks = self._silent - marks.keys(), _any_of(marks.values())
        self._control = _any_of(control.values())
        tags = {token.content for token in added.values() if _TAG.fullmatch(token.content)} - {THINK, END_THINK}
        self._control_or_tag = _any_of([*control.values(), *sorted(tags)])
        self.encode = lru_cache(maxsize=16384)(self._encode)
        self._grammar = lru_cache(maxsize=4096)(self._build_grammar)
        self.record = lru_cache(maxsize=4096)(self._record)
        self._piece = lru_cache(maxsize=4096)(self.tokens)
        self._spelling = Spelling(self._piece, self._continuation, self.text, self._turn_end, self.stop_ids)
        self._parts = lru_cache(maxsize=16384)(self._fitted)

    @classmethod
    def of(cls, causal_lm: Any, tokenizer: Any, by_line: bool = False) -> "Chat":
        """With the stop tokens of the model's generation config."""
        stops = getattr(getattr(causal_lm, "generation_config", None), "eos_token_id", None) or []
        return cls(tokenizer, [stops] if isinstance(stops, int) else stops, by_line)

    def tokens(self, text: str) -> Tokens:
        if self._line:
            return tuple(chain.from_iterable(map(self._line, _LINE.findall(text))))
        return self._tokenized(text)

    def _tokenized(self, text: str) -> Tokens:
        if backend := getattr(self.tokenizer, "backend_tokenizer", None):  # the wrapper costs more than the work
            return tuple(backend.encode(text, add_special_tokens=False).ids)
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def text(self, ids: Sequence[int], marked: bool = False) -> str:
        """A reply's text, `marked` with the tokens that frame thinking. A character that is cut in two is dropped."""
        silent = self._silent_but_marks if marked else self._silent
        decoder = getattr(self.tokenizer, "backend_tokenizer", self.tokenizer)
        text: str = decoder.decode([id for id in ids if id not in silent], skip_special_tokens=False)
        return text.rstrip("\ufffd")

    def _as_text(self, text: str) -> str:
        """Text that spells a control token must not become one."""
        return _defused(text, self._control)

    def _as_tool_text(self, text: str) -> str:
        """Nor may a result spell a tag such as `<tool_call>`, which some tokenizers do not mark as special."""
        return _defused(text, self._control_or_tag)

    @cached_property
    def _calling(self) -> Calling:
        return Calling(self.tokenizer, self._template.call_syntax, self._spelling, self._as_tool_text)

    def render(self, prompt: Prompt) -> str:
        return self._template.render(prompt, self._as_tool_text if prompt.tools else self._as_text)

    def reply_text(self, prompt: Prompt, ids: Sequence[int], end: End, opened: bool) -> str:
        """`opened` is `Encoded.opens_thinking`. A call is given as an action, in whatever format it was written."""
        if end.text is not None and not (prompt.tools and prompt.thinking_tokens):
            return end.text
        thinking = self._thinking
        text = thinking.in_think_tags(thinking.opening * opened + self.text(ids, marked=True))
        text = self._marks.sub("", text).removesuffix(end.run_on)
        if not prompt.tools:
            return _without_start(text, prompt)
        answer = self.tokenizer.decode(
            [id for id in ids if id not in self.stop_ids], clean_up_tokenization_spaces=False
        )
        thought = ""
        if text.startswith(THINK):
            thought = text.partition(END_THINK)[0] + END_THINK
            answer = answer.partition(thinking.closing)[2].removeprefix(thinking.then.strip())
        action = end.text or self._calling.action(answer, prompt.tools.tools)
        return text if action is None else thought + action

    def _encode(self, prompt: Prompt) -> Encoded:
        text = self.render(prompt)
        opened = text.rstrip().endswith(self._thinking.opening.strip())
        tools = prompt.tools and prompt.tools._replace(exchanges=())
        grammar, longest = self._grammar(prompt._replace(system="", user="", tools=tools), opened)
        return Encoded(self.tokens(text), grammar, longest, opened)

    def answer_ids(self, prompt: Prompt, text: str) -> Tokens:
        """A scripted reply as the model would have to write it, with empty thinking."""
        if prompt.tools:
            ids = self._calling.action_ids(text, prompt.tools.tools)
        elif prompt.choices:
            ids = action_ids(self._begun(text, prompt), self._choices(prompt), self._spelling)
        else:
            ids = self._piece(self._as_text(text))[: prompt.max_tokens]
        opening, closing, before_answer = self._frame(prompt, self.encode(prompt).opens_thinking)
        return (*opening, *closing, *before_answer, *ids, self._turn_end)

    def _frame(self, prompt: Prompt, opened: bool) -> tuple[Tokens, Tokens, Tokens]:
        """The tokens that a reply is given: to open its thinking, to close it, and then before its answer."""
        opening, closing, then, lead = map(self._piece, self._thinking)
        lead = () if prompt.tools else lead
        if not (prompt.thinking_tokens or opened):
            return (), (), lead
        return () if opened else opening, closing, then + lead

    def _record(self, prompt: Prompt, text: str, temperature: float) -> Record | None:
        """`answer_ids` under the masks that the sampler would use, or None if they rule it out."""
        encoded, ids = self.encode(prompt), self.answer_ids(prompt, text)
        state, written, allowed = encoded.grammar, 0, list[Tokens | None]()
        for place, token in enumerate(ids):
            if isinstance(state, End):
                break
            if isinstance(state, Choice):
                if token not in state.allowed:
                    return None
                allowed.append(state.allowed)
                state, written = state.children[token], 0
            else:
                allowed.append((token,) if state.closer else None)  # to imitate empty thinking would unlearn it
                following = state.after(ids[: place + 1], written + 1)
                state, written = following, written + 1 if following is state else 0
        return Record(encoded.ids, ids[: len(allowed)], (0.0,) * len(allowed), temperature, tuple(allowed))

    def _begun(self, action: str, prompt: Prompt) -> str:
        return self._as_text(f"{prompt.reply_start} {action}" if prompt.reply_start else action)

    def _choices(self, prompt: Prompt) -> list[str]:
        return [self._begun(choice, prompt) for choice in prompt.choices]

    def _continuation(self, text: str) -> Tokens:
        """Without the space that some tokenizers put before a text."""
        lead, ids = self._piece("\n"), self._piece(f"\n{text}")
        return ids[len(lead) :] if ids[: len(lead)] == lead else self._piece(text)

    def _fitted(self, passage: str, cap: int) -> tuple[Passage, ...]:
        return tuple(fitted(passage, cap, lambda text: self.tokens(self._as_text(text))))

    def _answer(self, prompt: Prompt) -> tuple[State, int]:
        cap = prompt.max_tokens
        if prompt.passages:
            parts = [part for passage in prompt.passages for part in self._parts(passage, cap)]
            quoting = Quoting(parts, cap, search_id=self._piece("\n")[-1], stop_id=self._turn_end)
            return quoting.after(), quoting.longest_reply
        if prompt.tools:
            return self._calling.grammar(prompt.tools, cap)
        if prompt.choices:
            return choice_grammar(self._choices(prompt), cap, self._spelling)
        return FreeText(cap, self.stop_ids), cap

    def _build_grammar(self, prompt: Prompt, opened: bool) -> tuple[State, int]:
        (answer, longest), budget = self._answer(prompt), prompt.thinking_tokens
        opening, closing, before_answer = self._frame(prompt, opened)
        answer = forced(before_answer, answer)
        thought = closed = forced(closing, answer)
        if budget:
            spelt = partial(self.text, marked=True)
            thought = FreeText(budget, self.stop_ids, closed, closed, self._thinking.closing, answer, spelt)
        return forced(opening, thought), longest + budget + len(opening + closing + before_answer)
