"""Between text and tokens: chat templates, and the grammar of each reply."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jinja2

from mage.agent.parsing import END_THINK, THINK
from mage.agent.policy import Prompt, Tokens
from mage.envs.protocol import SLOT
from mage.errors import InputError
from mage.models.grammar import DONE, Choice, FreeText, State, forced
from mage.models.quoting import Passage, Quoting, fitted

_PLAIN_TEMPLATE = "{{ bos_token or '' }}{% for m in messages %}{{ m.content }}\n\n{% endfor %}Answer:\n"
_AFTER_THINKING = "\n\n"
_ZERO_WIDTH_SPACE = "\u200b"


class Encoded(NamedTuple):
    ids: Tokens
    grammar: State
    longest_reply: int
    opens_thinking: bool
    """The template has already written the opening tag."""


class Chat:
    def __init__(self, tokenizer: Any, stop_ids: Sequence[int] = ()) -> None:
        if tokenizer.eos_token_id is None:
            raise InputError(f"The tokenizer of {tokenizer.name_or_path} has no end-of-sequence token.")
        self.tokenizer = tokenizer
        self.stop_ids = frozenset([tokenizer.eos_token_id, *stop_ids])
        added = tokenizer.added_tokens_decoder
        control = {id: token.content for id, token in added.items() if token.special}
        control = {id: text for id, text in control.items() if text not in (THINK, END_THINK)}
        self._silent = self.stop_ids | control.keys()
        self._control = re.compile("|".join(map(re.escape, control.values())) or "(?!)")
        self.encode = lru_cache(maxsize=16384)(self._encode)
        self._grammar = lru_cache(maxsize=4096)(self._build_grammar)
        self._piece = lru_cache(maxsize=4096)(self.tokens)
        self._parts = lru_cache(maxsize=16384)(self._fitted)

    def tokens(self, text: str) -> Tokens:
        if backend := getattr(self.tokenizer, "backend_tokenizer", None):  # the wrapper costs more than the work
            return tuple(backend.encode(text, add_special_tokens=False).ids)
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def text(self, ids: Sequence[int]) -> str:
        """A reply's text. A character that the cap cut in two is dropped."""
        decoder = getattr(self.tokenizer, "backend_tokenizer", self.tokenizer)
        text: str = decoder.decode([id for id in ids if id not in self._silent], skip_special_tokens=False)
        return text.rstrip("\ufffd")

    def _as_text(self, text: str) -> str:
        """Text that spells a control token must not become one."""
        text = text.encode(errors="replace").decode()
        return self._control.sub(lambda found: found[0][0] + _ZERO_WIDTH_SPACE + found[0][1:], text)

    def render(self, prompt: Prompt) -> str:
        def apply(prompt: Prompt) -> str:
            rendered: str = self.tokenizer.apply_chat_template(
                prompt.messages,
                chat_template=None if self.tokenizer.chat_template else _PLAIN_TEMPLATE,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=prompt.thinking_tokens > 0,
            )
            return rendered

        system, user = self._as_text(prompt.system), self._as_text(prompt.user)
        try:
            return apply(prompt._replace(system=system, user=user))
        except jinja2.TemplateError:  # some templates refuse a system message
            return apply(prompt._replace(system="", user=f"{system}\n\n{user}"))

    def _encode(self, prompt: Prompt) -> Encoded:
        text = self.render(prompt)
        opened = text.rstrip().endswith(THINK)
        grammar, longest = self._grammar(prompt._replace(system="", user=""), opened)
        return Encoded(self.tokens(text), grammar, longest, opened)

    def answer_ids(self, prompt: Prompt, text: str) -> Tokens:
        """A scripted reply as the model would have to write it, with empty thinking."""
        ids = (*self._piece(self._as_text(text))[: None if prompt.choices else prompt.max_tokens],)
        if opened := self.encode(prompt).opens_thinking or prompt.thinking_tokens:
            opening = () if opened is True else self._piece(THINK)
            ids = (*opening, *self._piece(END_THINK), *self._piece(_AFTER_THINKING), *ids)
        return (*ids, self.tokenizer.eos_token_id)

    def _closed_by(self, closer: str, budget: int, then: State) -> FreeText:
        closing = forced(self._piece(closer), then)
        return FreeText(budget, self.stop_ids, closing, closing, closer, then, self.text)

    def _trie(self, choices: Sequence[str], slot_tokens: int) -> tuple[State, int]:
        root, longest = Choice(), 0
        listed = [self._piece(self._as_text(choice)) for choice in choices if SLOT not in choice]
        for ids in listed:
            root.add((*ids, self.tokenizer.eos_token_id), DONE)
            longest = max(longest, len(ids) + 1)
        slots = [choice.partition(SLOT) for choice in choices if SLOT in choice]
        openings = [self._piece(before.rstrip(" ")) for before, _, _ in slots]
        for ids, (_, _, after) in zip(openings, slots, strict=True):
            slot = self._closed_by(after, slot_tokens, DONE) if after else FreeText(slot_tokens, self.stop_ids)
            if not ids:  # anything may be written
                return slot, slot_tokens + len(self._piece(after))
            if any(other[: len(ids)] == ids and other != ids for other in listed + openings) or ids in listed:
                ids += self._piece(" ")  # a space sets free text apart from listed actions that begin alike
            root.add(ids, slot)
            longest = max(longest, len(ids) + slot_tokens + len(self._piece(after)))
        return root, longest

    def _fitted(self, passage: str, cap: int) -> tuple[Passage, ...]:
        return tuple(fitted(passage, cap, lambda text: self.tokens(self._as_text(text))))

    def _answer(self, prompt: Prompt) -> tuple[State, int]:
        cap = prompt.max_tokens
        if prompt.passages:
            parts = [part for passage in prompt.passages for part in self._parts(passage, cap)]
            quoting = Quoting(parts, cap, search_id=self._piece("\n")[-1], stop_id=self.tokenizer.eos_token_id)
            return quoting.after(), quoting.longest_reply
        return self._trie(prompt.choices, cap) if prompt.choices else (FreeText(cap, self.stop_ids), cap)

    def _build_grammar(self, prompt: Prompt, opened: bool) -> tuple[State, int]:
        (answer, longest), thinking = self._answer(prompt), prompt.thinking_tokens
        if not (thinking or opened):
            return answer, longest
        answer = forced(self._piece(_AFTER_THINKING), answer)
        thought = self._closed_by(END_THINK, thinking, answer) if thinking else forced(self._piece(END_THINK), answer)
        tags = sum(len(self._piece(tag)) for tag in (THINK, END_THINK, _AFTER_THINKING))
        return thought if opened else forced(self._piece(THINK), thought), longest + thinking + tags
