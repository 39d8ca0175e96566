"""A model behind an OpenAI-compatible chat endpoint, as a policy. It plays, and is never trained."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt

from mage.agent.parsing import END_THINK, THINK, final_text, tag_action, tagged_action
from mage.agent.policy import Prompt, Reply, Request
from mage.agent.tool_use import each_text
from mage.config.layers import merge
from mage.config.model import ServingSettings
from mage.envs.slots import fixed_parts
from mage.envs.tools.tool import as_json
from mage.models.remote.budget import Budget
from mage.models.remote.endpoint import Endpoint, PromptTooLongError, RequestError, patience_for
from mage.models.remote.prose import named_choice
from mage.models.remote.served_tools import ServedCall, room_for_names, tool_fields

log = logging.getLogger(__name__)

_SEEDS = 2**31  # some servers take no more
_REMEMBERED_REPLIES = 65_536
_RETRIES_WHEN_EMPTY = 4
_BYTES_PER_TOKEN = 4
_DISPENSABLE = {
    "chat_template_kwargs": None,
    "reasoning_effort": None,
    "parallel_tool_calls": None,
    "tool_choice": None,
    "seed": None,
    "temperature": None,
    "max_tokens": "max_completion_tokens",
}
"""Fields that some servers refuse, and what to send in their place."""
_UNSUPPORTED = re.compile(r"un(supported|recogni[sz]ed|known|expected)|not (support|permitted)|deprecated", re.I)
_ABOUT_THINKING = re.compile(r"reasoning|thinking", re.IGNORECASE)
_THINKING_TAGS = {
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
"""How other families of models open and close their thinking."""


class _Part(BaseModel):
    type: str = "text"
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ServedCall] | None = None

    @property
    def text(self) -> str:
        content, thought = self.content or "", self.reasoning_content or self.reasoning
        if not isinstance(content, str):
            content = "".join(part.text for part in content if part.type not in ("thinking", "reasoning"))
        for opening, closing in _THINKING_TAGS.items():
            if content.lstrip().startswith(opening):
                content = content.replace(opening, THINK, 1).replace(closing, END_THINK, 1)
        if self.tool_calls:  # of what is said beside a call, only the thinking is kept
            content = "".join(content.rpartition(END_THINK)[:2]) + self.tool_calls[0].action
        return f"{THINK}{thought}{END_THINK}{content}" if thought else content


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


def _estimate_tokens(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // _BYTES_PER_TOKEN)


def _answer_cap(prompt: Prompt) -> int:
    """Room for the longest choice. No token is shorter than a byte."""
    if prompt.tools:
        return prompt.max_tokens + room_for_names(prompt.tools)
    parts = map(fixed_parts, prompt.choices)
    needs = [len("".join(fixed).encode(errors="replace")) + prompt.max_tokens * (len(fixed) - 1) for fixed in parts]
    return max([prompt.max_tokens, *needs])


def _in_words(prompt: Prompt) -> Prompt:
    """Decoding cannot be masked, so a choice is asked for in words, and tools are always listed."""
    user = prompt.user
    if prompt.choices:
        listed = ", ".join(prompt.choices)
        user += "" if listed in user else f"\nChoose one: {listed}"
        user += "\nReply with that action alone."
    return prompt._replace(user=user, tools=prompt.tools and prompt.tools._replace(brief=False))


def _thinking_switches(prompt: Prompt) -> dict[str, Any]:
    """vLLM, SGLang and llama.cpp read the first. Ollama reads only the second, and thinks unless told not to."""
    thinks = prompt.thinking_tokens > 0
    return {"chat_template_kwargs": {"enable_thinking": thinks}} | ({} if thinks else {"reasoning_effort": "none"})


def _blamed(refusal: str, fields: Sequence[str]) -> str | None:
    """Which of these fields a server turned down."""
    if _UNSUPPORTED.search(refusal) and (named := [field for field in fields if field in refusal]):
        return named[0]
    # Servers that know the field and not its value seldom name it: "invalid reasoning value: 'none'".
    return "reasoning_effort" if "reasoning_effort" in fields and _ABOUT_THINKING.search(refusal) else None


class ServedModel:
    def __init__(
        self,
        name: str,
        base_url: str,
        serving: ServingSettings,
        temperature: float,
        budget: Budget | None = None,
    ) -> None:
        self._name, self._temperature, self._budget = name, temperature, budget or Budget()
        hint = f"Check that it serves {name!r}, and that the URL ends as its routes begin, often in /v1."
        self._endpoint = Endpoint(base_url, serving, hint)
        self._retries_when_empty = min(serving.retries, _RETRIES_WHEN_EMPTY)
        self._extra_body = {field: value for field, value in serving.extra_body.items() if value is not None}
        self._refused_fields = serving.extra_body.keys() - self._extra_body.keys()
        self.on_reply: Callable[[Request, Reply], None] = lambda _request, _reply: None
        self._greedy_replies: dict[Prompt, Reply] = {}
        self._always_thinks = False
        self._uses_tool_api, self._has_explained_tools = serving.tool_format == "api", False

    @property
    def is_greedy(self) -> bool:
        return not self._temperature and "temperature" not in self._refused_fields

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        if not self.is_greedy:
            return self._endpoint.each(self._reply, requests)
        if len(self._greedy_replies) > _REMEMBERED_REPLIES:
            self._greedy_replies = {}
        known = self._greedy_replies
        askers = {request.prompt: index for index, request in enumerate(requests) if request.prompt not in known}
        replies = self._replies(requests, list(askers.values()))
        if not self.is_greedy:  # the server has only now refused the temperature, so each reply is one draw
            replies |= self._replies(requests, [index for index in range(len(requests)) if index not in replies])
            return [replies[index] for index in range(len(requests))]
        new = {prompt: replies[index] for prompt, index in askers.items()}
        known.update({prompt: reply for prompt, reply in new.items() if not reply.error})
        return [new.get(request.prompt) or known[request.prompt] for request in requests]

    def _replies(self, requests: Sequence[Request], indices: Sequence[int]) -> dict[int, Reply]:
        replies = self._endpoint.each(self._reply, [requests[index] for index in indices])
        return dict(zip(indices, replies, strict=True))

    def _reply(self, request: Request) -> Reply:
        reply = self._settled(request)
        self.on_reply(request, reply)
        return reply

    def _settled(self, request: Request) -> Reply:
        try:
            # An empty reply may be the server's fault. If it stays empty, it is the model's answer.
            for _ in range(1 + self._retries_when_empty):
                reply = self._ask(request)
                if reply.text.strip() or reply.cut_off:
                    break
        except PromptTooLongError:
            return Reply(overflow=True)
        except RequestError as error:
            return Reply(error=str(error))
        choices, said = request.prompt.choices, final_text(reply.text)
        choice = named_choice(said, choices) if choices and not tagged_action(said) else None
        return replace(reply, text=f"{reply.text}\n{tag_action(choice)}") if choice and choice != said else reply

    def _conversation(self, prompt: Prompt) -> dict[str, Any]:
        native = prompt.tools if self._uses_tool_api else None
        fields = tool_fields(prompt, native) if native else {"messages": _in_words(prompt).messages}
        return dict(each_text(fields, lambda text: text.encode(errors="replace").decode()))

    def _check_for_call(self, prompt: Prompt, message: _Message) -> None:
        """llama.cpp, for one, silently drops the tools if the model's template has none."""
        if not (prompt.tools and self._uses_tool_api) or self._has_explained_tools:
            return
        self._has_explained_tools = True
        if not message.tool_calls:
            log.warning(
                f"{self._endpoint.url} was sent tools, and its first reply calls none. "
                "If the model's chat template has no tool format, set serving.tool_format=plain."
            )

    def _ask(self, request: Request) -> Reply:
        prompt = request.prompt
        self._budget.admit()
        conversation = self._conversation(prompt)
        completion = self._complete(
            {
                "model": self._name,
                **conversation,
                "max_tokens": _answer_cap(prompt) + prompt.thinking_tokens,
                "temperature": self._temperature,
                "seed": request.key % _SEEDS,
                **_thinking_switches(prompt),
            }
        )
        choice, usage = completion.choices[0], completion.usage or _Usage()
        self._check_for_call(prompt, choice.message)
        text = self._endpoint.without_key(choice.message.text)
        sent = as_json(conversation) if prompt.tools else prompt.system + prompt.user
        prompt_tokens = usage.prompt_tokens or _estimate_tokens(sent)
        reply_tokens = usage.completion_tokens or _estimate_tokens(text)
        self._budget.spend(prompt_tokens + reply_tokens)
        if choice.finish_reason in ("content_filter", "error", "abort"):
            raise RequestError(f"{self._endpoint.url} ended a reply early: {choice.finish_reason}")
        cut_off = choice.finish_reason == "length"
        return Reply(self._with_open_thinking(text, prompt, cut_off), cut_off, prompt_tokens, reply_tokens)

    def _with_open_thinking(self, text: str, prompt: Prompt, cut_off: bool) -> str:
        """A template may write the opening tag itself. Thinking that is then cut off comes with no tag at all."""
        if THINK in text:
            return text
        if END_THINK in text:
            self._always_thinks |= not prompt.thinking_tokens
            return text
        return THINK + text if cut_off and (prompt.thinking_tokens or self._always_thinks) else text

    def _complete(self, fields: dict[str, Any]) -> _Completion:
        """Ask, doing without any dispensable field that the server turns down. The user's own are never dropped."""
        while True:
            refused = set(self._refused_fields)
            names = {field: _DISPENSABLE[field] if field in refused else field for field in fields}
            body = {name: fields[field] for field, name in names.items() if name}
            body = merge(body, self._extra_body, replaced=())
            patience = patience_for(fields["max_tokens"])
            try:
                return self._endpoint.call("chat/completions", body, _Completion.model_validate_json, patience=patience)
            except PromptTooLongError:
                raise
            except RequestError as error:
                droppable = [f for f in _DISPENSABLE if f in body and f not in self._extra_body]
                if not (field := _blamed(str(error), droppable)):
                    raise
                if field in ("seed", "temperature") and field not in self._refused_fields:
                    log.warning(f"{self._endpoint.url} takes no {field}, so its replies may not repeat.")
                self._refused_fields.add(field)
