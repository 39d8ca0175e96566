"""A model's replies, sampled by vLLM. Prompts and replies travel as token ids, so nothing is encoded twice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, model_validator

from mage.agent.policy import Record, Reply, Request, Tokens
from mage.core.keys import derive
from mage.models.local.grammar import CUT_OFF, Choice, End, FreeText, State
from mage.models.local.model import LocalModel
from mage.models.remote.endpoint import Endpoint, PromptTooLongError, RequestError, patience_for

_MOST_ALLOWED_TOKENS = 1024  # vLLM checks this only in its workers, where an error stops the engine
# Each is given, because a server takes its defaults from the model's generation config.
_WHOLE_DISTRIBUTION = {
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}


class _Logprobs(BaseModel):
    token_logprobs: list[FiniteFloat]


class Sample(BaseModel):
    token_ids: list[NonNegativeInt] = Field(min_length=1)
    logprobs: _Logprobs

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if len(self.token_ids) != len(self.logprobs.token_logprobs):
            raise ValueError("expected a log-probability for each token id")
        return self


class _Completion(BaseModel):
    choices: list[Sample] = Field(min_length=1)


def complete(endpoint: Endpoint, name: str, context: Sequence[int], max_tokens: int, **fields: Any) -> Sample:
    body = {"model": name, "prompt": list(context), "max_tokens": max_tokens, "logprobs": 0, "return_token_ids": True}
    body |= _WHOLE_DISTRIBUTION | fields
    patience = patience_for(max_tokens)
    return endpoint.call("completions", body, _Completion.model_validate_json, patience=patience).choices[0]


@dataclass
class _Draft:
    """A reply on its way through the grammar that the local sampler follows."""

    state: State
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    allowed: list[Tokens | None] = field(default_factory=list)
    written: int = 0
    cut_off: bool = False

    def _append(self, token: int, logprob: float, allowed: Tokens | None) -> None:
        self.ids.append(token)
        self.logprobs.append(logprob)
        self.allowed.append(allowed)

    def choose(self, state: Choice, token: int, logprob: float) -> None:
        if token not in state.allowed:
            raise RequestError("vLLM ignored allowed_token_ids.")
        self._append(token, logprob, state.allowed)
        self.state = state.children[token]

    def write(self, state: FreeText, sample: Sample) -> None:
        """Take sampled tokens up to the end of this stretch of free text, and drop any beyond it."""
        for token, logprob in zip(sample.token_ids, sample.logprobs.token_logprobs, strict=True):
            self._append(token, logprob, None)
            self.written += 1
            self.state = state.after(self.ids, self.written)
            if self.state is not state:
                self.cut_off |= self.written >= state.budget and state.is_cut_off(self.ids, self.written)
                self.written = 0
                return


@dataclass(frozen=True)
class VllmPolicy:
    """The weights that the server knows by `name`. `model` gives the tokenizer, the limits and the temperature."""

    name: str
    model: LocalModel
    endpoint: Endpoint

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        if self.model.temperature:
            return self.endpoint.each(self._reply, requests)
        distinct = {request.prompt: request for request in requests}
        replies = dict(zip(distinct, self.endpoint.each(self._reply, list(distinct.values())), strict=True))
        return [replies[request.prompt] for request in requests]

    def _reply(self, request: Request) -> Reply:
        if not self.model.fits(request.prompt):
            return Reply(overflow=True)
        prompt_ids, grammar, _, opened = self.model.chat.encode(request.prompt)
        draft = _Draft(grammar)
        try:
            while not isinstance(state := draft.state, End):
                context, key = [*prompt_ids, *draft.ids], derive(request.key, len(draft.ids))
                if isinstance(state, Choice):
                    draft.choose(state, *self._pick(context, state.allowed, key))
                else:
                    draft.write(state, self._free_text(context, state, state.budget - draft.written, key))
        except PromptTooLongError:
            return Reply(overflow=True)
        except RequestError as error:
            return Reply(error=str(error))
        ids = tuple(draft.ids)
        text = self.model.chat.reply_text(request.prompt, ids, state, opened)
        record = Record(prompt_ids, ids, tuple(draft.logprobs), self.model.temperature, tuple(draft.allowed))
        return Reply(text, draft.cut_off or state is CUT_OFF, len(prompt_ids), len(ids), record)

    def _sample(self, context: list[int], max_tokens: int, key: int, **fields: Any) -> Sample:
        seed, temperature = key >> 1, self.model.temperature  # a seed is a signed 64-bit number
        return complete(self.endpoint, self.name, context, max_tokens, seed=seed, temperature=temperature, **fields)

    def _pick(self, context: list[int], allowed: Tokens, key: int) -> tuple[int, float]:
        """One of the allowed tokens, and its log-probability among them."""
        if len(allowed) == 1:
            return allowed[0], 0.0
        if len(allowed) > _MOST_ALLOWED_TOKENS:
            raise RequestError(
                f"vLLM chooses among at most {_MOST_ALLOWED_TOKENS} tokens, and this reply has {len(allowed)} at one "
                "point. Use actions.mode=free and reflection.form=free."
            )
        sample = self._sample(context, 1, key, allowed_token_ids=allowed)
        return sample.token_ids[0], sample.logprobs.token_logprobs[0]

    def _free_text(self, context: list[int], state: FreeText, room: int, key: int) -> Sample:
        return self._sample(
            context,
            room,
            key,
            stop=[state.closer] if state.closer else [],
            stop_token_ids=sorted(state.stop_ids),
            skip_special_tokens=False,  # or the closing tag could go unseen
        )
