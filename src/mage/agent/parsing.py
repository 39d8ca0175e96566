"""Read a model's reply: its final text, its action, and whether it is a valid reflection."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from mage.config.agent import ReflectionSettings
from mage.envs.slots import fits, fixed_parts, has_slot

THINK, END_THINK = "<think>", "</think>"
_JOINER = "\u200d"
_ACTION = re.compile(r"[<＜]action[>＞]((?:(?![<＜]action[>＞]).)*?)[<＜][/／]action[>＞]", re.DOTALL | re.IGNORECASE)
_QUOTES, _STOPS = " \t\n\"'“”「」", ".。!"


def final_text(reply: str) -> str:
    """The reply without its thinking. Thinking that never closes leaves nothing."""
    return reply.rpartition(END_THINK)[2].partition(THINK)[0].strip()


def tag_action(action: str) -> str:
    return f"<action>{action}</action>"


def tagged_action(text: str) -> str:
    found = _ACTION.findall(text)
    return str(found[-1]).strip() if found else ""


def _fold_case(text: str) -> str:
    # A zero-width space is what keeps a listed action from spelling a control token.
    return unicodedata.normalize("NFKC", text).casefold().replace("\u200b", "").strip()


def _fold_punctuation(text: str) -> str:
    return _fold_case(text).lstrip(_QUOTES).rstrip(_QUOTES + _STOPS)


def match_action(text: str, actions: Sequence[str]) -> str:
    """The legal action that `text` spells, ignoring case, width, quotes and a full stop; otherwise `text` itself."""
    if text in actions:
        return text
    templates = [action for action in actions if has_slot(action) and any(fixed_parts(action))]
    if any(fits(text, template) for template in templates):
        return text
    for fold in (_fold_case, _fold_punctuation):
        folded = fold(text)
        for action in actions:
            if folded and fold(action) == folded and not has_slot(action):
                return action
    bare = text.rstrip().rstrip(_STOPS)
    return bare if any(fits(bare, template) for template in templates) else text


def read_action(reply: str, actions: Sequence[str], tagged: bool) -> str:
    """The action in a whole reply, or nothing. With `tagged`, only one in an `<action>` tag counts."""
    exact = reply.removeprefix("<action>").removesuffix("</action>") if tagged else reply
    if exact in actions and (not tagged or reply == tag_action(exact)):  # it may itself spell a tag
        return exact
    text = final_text(reply)
    if tagged or ("<action>" in text and tagged_action(text)):
        text = tagged_action(text)
    return match_action(text, actions) if text else ""


@lru_cache(maxsize=64)
def _any_of(words: tuple[str, ...]) -> re.Pattern[str]:
    # "shoulder" is not "should", but "shouldn't" and "recommended" count. Chinese has no word breaks.
    patterns = (
        rf"(?<![a-z]){re.escape(word)}(?:s|ed|ing|ation|n['’]t)?(?![a-z])" if word.isascii() else re.escape(word)
        for word in words
    )
    return re.compile("|".join(patterns), re.IGNORECASE)


@lru_cache(maxsize=4096)
def is_valid_reflection(text: str, settings: ReflectionSettings) -> bool:
    return all(_any_of(words).search(text) for words in (settings.diagnosis_words, settings.remedy_words))


def _continues_character(text: str, index: int) -> bool:
    """Whether the code point at `index` is drawn as one with that before it: an accent, a skin tone, a joined emoji."""
    point = text[index]
    is_mark = unicodedata.category(point).startswith("M") or "\U0001f3fb" <= point <= "\U0001f3ff"
    return is_mark or _JOINER in (text[index - 1], point)


def shorten(text: str, limit: int) -> str:
    """Keep the first two thirds and the last third of `limit` characters."""
    if len(text) <= limit:
        return text
    head, tail = limit - limit // 3, len(text) - limit // 3
    while head and _continues_character(text, head):
        head -= 1
    while tail < len(text) and _continues_character(text, tail):
        tail += 1
    return f"{text[:head]} […] {text[tail:]}"
