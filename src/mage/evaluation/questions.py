"""The user's prompts and answers, which watch a pretrained model's general ability."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mage.agent.parsing import final_text
from mage.agent.policy import Policy, Prompt, Request
from mage.config.files import read_text
from mage.core.errors import InputError

MAX_BYTES = 16 * 1024 * 1024
MAX_QUESTIONS = 10_000
_REPLY_TOKENS = 64


@dataclass(frozen=True)
class Question:
    prompt: str
    answers: tuple[str, ...]


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _question(line: str) -> Question:
    # Numbers are kept as written: the answer 1.50 is not 1.5.
    row = json.loads(line, parse_int=str, parse_float=str)
    if not isinstance(row, dict):
        raise ValueError("this is not an object")
    fields = {key.strip().lower(): value for key, value in row.items()}
    prompt, answer = fields.get("prompt"), fields.get("answer")
    answers = answer if isinstance(answer, list) else [answer]
    for name, values in (("prompt", [prompt]), ("answer", answers)):
        if not values or not all(isinstance(value, str) and value.strip() for value in values):
            raise ValueError(f"{name!r} is missing or is not text")
    return Question(str(prompt).strip(), tuple(_fold(str(answer)) for answer in answers))


def read_questions(path: Path) -> list[Question]:
    questions = []
    for number, line in enumerate(read_text(path, MAX_BYTES).split("\n"), 1):
        try:
            questions += [_question(line.strip("\ufeff"))] if line.strip() else []
        except (ValueError, RecursionError) as error:
            problem = "nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
            raise InputError(
                f'{path}, line {number}: {problem}. Write one {{"prompt": "...", "answer": "..."}} a line.'
            ) from None
        if len(questions) > MAX_QUESTIONS:
            raise InputError(f"{path} holds more than the limit of {MAX_QUESTIONS:,} questions.")
    if len(questions) < 2:
        raise InputError(f"{path} must hold at least two questions.")
    return questions


def is_right(reply: str, question: Question) -> bool:
    """An answer must appear whole: 4 is not found in 42, 4.5 or -4."""
    text = _fold(final_text(reply))
    before, after = r"(?<![a-z0-9])(?<!\d[.,])(?!(?<=[-−.])\d)", r"(?![a-z0-9]|[.,]\d)"
    return any(re.search(before + re.escape(answer) + after, text) for answer in question.answers)


def score_questions(questions: Sequence[Question], policy: Policy, thinking_tokens: int) -> list[float | None]:
    prompts = [Prompt("", question.prompt, _REPLY_TOKENS, thinking_tokens) for question in questions]
    replies = policy.answer([Request(prompt, key) for key, prompt in enumerate(prompts)])
    return [
        None if reply.overflow or reply.error else float(is_right(reply.text, question))
        for reply, question in zip(replies, questions, strict=True)
    ]
