"""A tokenizer's chat template, applied so that the model gets the whole prompt, and the same one on any day."""

import logging
import re
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import jinja2

from mage.agent.policy import Prompt
from mage.core.errors import InputError

log = logging.getLogger(__name__)

_PLAIN = "{{ bos_token or '' }}{% for m in messages %}{{ m.content }}\n\n{% endfor %}Answer:\n"
_TODAY = datetime(2024, 7, 26)  # the date that Llama's templates fall back on
_FAILURES = (jinja2.TemplateError, TypeError, ValueError, LookupError)
_SYSTEM, _USER, _REPLY = "Probe of the rules", "Probe of the turn", "Probe of the reply"


class _Layout(NamedTuple):
    """A template, and one way to hand it the messages."""

    template: str
    merged: bool = False
    """The system message heads the user's, for a template that refuses or drops it."""
    in_parts: bool = False
    """Content is a list of typed parts, as multimodal templates expect."""


def _with_fixed_date(template: str) -> str:
    """Shadow the clock that `transformers` gives templates. It takes no function from us, so this is a macro."""
    if "strftime_now" not in template:
        return template
    codes = sorted(set(re.findall(r"(?<!\{)%-?[A-Za-z]", template)))
    filters = "".join(f" | replace('{code}', '{_TODAY.strftime(code)}')" for code in codes)
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}{{ '' }}" + template


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._layout = cache(self._find_layout)

    def _apply(self, layout: _Layout, prompt: Prompt, reply: str | None = None) -> str:
        if layout.merged and prompt.system:
            prompt = prompt._replace(system="", user=f"{prompt.system}\n\n{prompt.user}")
        messages: list[dict[str, Any]] = prompt.messages
        if reply:
            messages.append({"role": "assistant", "content": reply})
        if layout.in_parts:
            messages = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in messages]
        rendered: str = self._tokenizer.apply_chat_template(
            messages,
            chat_template=layout.template,
            tokenize=False,
            add_generation_prompt=not reply,
            enable_thinking=prompt.thinking_tokens > 0,
        )
        return rendered

    def _shows(self, layout: _Layout, probe: Prompt) -> bool:
        try:
            rendered = self._apply(layout, probe)
        except _FAILURES:
            return False
        return probe.system in rendered and probe.user in rendered

    def _own_layouts(self) -> list[_Layout]:
        try:
            template = _with_fixed_date(self._tokenizer.get_chat_template())
        except ValueError:  # it has several, and none is the default
            return []
        return [_Layout(template, merged, in_parts) for in_parts in (False, True) for merged in (False, True)]

    def _find_layout(self, has_system: bool, thinks: bool) -> _Layout:
        if self._tokenizer.chat_template:
            probe = Prompt(_SYSTEM * has_system, _USER, 1, int(thinks))
            for layout in self._own_layouts():
                if self._shows(layout, probe):
                    return layout
            name = self._tokenizer.name_or_path
            log.warning(f"The chat template of {name} fails or drops messages, so its prompts are plain text.")
        return _Layout(_PLAIN)

    def render(self, prompt: Prompt) -> str:
        layout = self._layout(bool(prompt.system), prompt.thinking_tokens > 0)
        try:
            return self._apply(layout, prompt)
        except _FAILURES as error:
            raise InputError(f"The chat template of {self._tokenizer.name_or_path} refuses a prompt: {error}") from None

    def after_reply(self) -> str:
        """What the template writes after the model's turn."""
        try:
            rendered = self._apply(self._layout(True, False), Prompt(_SYSTEM, _USER, 1), _REPLY)
        except _FAILURES:
            return ""
        return rendered.partition(_REPLY)[2]
