"""vLLM as the sampler of a LoRA run. Prompts and replies travel as token ids, so nothing is encoded twice."""

import shutil
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from peft import get_peft_model_state_dict
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, model_validator
from safetensors.torch import save_file

from mage.agent.parsing import THINK
from mage.agent.policy import Policy, Record, Reply, Request, Tokens
from mage.config.model import ServingSettings
from mage.core.atomic import staged
from mage.core.errors import RunError
from mage.core.keys import derive
from mage.models.local.grammar import Choice, End, FreeText, State
from mage.models.local.model import LocalModel
from mage.models.local.weights import whole
from mage.models.remote.endpoint import Endpoint, PromptTooLongError, RequestError

_HINT = (
    "Start vLLM with --enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, and let it read the run folder "
    "under the same path. If it was restarted, continue with --resume."
)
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


class _Sample(BaseModel):
    token_ids: list[NonNegativeInt] = Field(min_length=1)
    logprobs: _Logprobs

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if len(self.token_ids) != len(self.logprobs.token_logprobs):
            raise ValueError("expected a log-probability for each token id")
        return self


class _Completion(BaseModel):
    choices: list[_Sample] = Field(min_length=1)


class _Card(BaseModel):
    max_model_len: int | None = None


class _Models(BaseModel):
    data: list[_Card]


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

    def force(self, state: Choice) -> None:
        [token] = state.allowed  # with free actions, only the thinking tags are constrained
        self._append(token, 0.0, state.allowed)
        self.state = state.children[token]

    def write(self, state: FreeText, sample: _Sample) -> None:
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
class _Adapter:
    """The policy of one loaded adapter."""

    name: str
    model: LocalModel
    endpoint: Endpoint

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return self.endpoint.each(self._reply, requests)

    def _reply(self, request: Request) -> Reply:
        if not self.model.fits(request.prompt):
            return Reply(overflow=True)
        prompt_ids, grammar, _, opened = self.model.chat.encode(request.prompt)
        draft = _Draft(grammar)
        try:
            while not isinstance(state := draft.state, End):
                if isinstance(state, Choice):
                    draft.force(state)
                else:
                    key, room = derive(request.key, len(draft.ids)), state.budget - draft.written
                    draft.write(state, self._sample([*prompt_ids, *draft.ids], state, room, key))
        except PromptTooLongError:
            return Reply(overflow=True)
        except RequestError as error:
            return Reply(error=str(error))
        ids = tuple(draft.ids)
        record = Record(prompt_ids, ids, tuple(draft.logprobs), self.model.temperature, tuple(draft.allowed))
        return Reply(THINK * opened + self.model.chat.text(ids), draft.cut_off, len(prompt_ids), len(ids), record)

    def _sample(self, context: list[int], state: FreeText, room: int, key: int) -> _Sample:
        body = _WHOLE_DISTRIBUTION | {
            "model": self.name,
            "prompt": context,
            "max_tokens": room,
            "temperature": self.model.temperature,
            "seed": key >> 1,  # a signed 64-bit number
            "stop": [state.closer] if state.closer else [],
            "stop_token_ids": sorted(state.stop_ids),
            "skip_special_tokens": False,  # or the closing tag could go unseen
            "logprobs": 0,
            "return_token_ids": True,
        }
        return self.endpoint.call("completions", body, _Completion.model_validate_json).choices[0]


class VllmSampler:
    def __init__(self, model: LocalModel, url: str, serving: ServingSettings, adapters_folder: Path) -> None:
        self._endpoint = Endpoint(f"{url.rstrip('/').removesuffix('/v1')}/v1", serving, _HINT)
        self._folder = adapters_folder.resolve()
        try:
            cards = self._endpoint.call("models", None, _Models.model_validate_json).data
        except RequestError as error:
            raise RunError(f"Cannot list vLLM's models: {error}") from None
        limits = [card.max_model_len for card in cards if card.max_model_len]
        self._model = replace(model, context_tokens=min([model.context_tokens, *limits]))

    def synchronised(self, update: int) -> Policy:
        """Have the server load the present weights, in place of those before."""
        self._unload_all()
        # vLLM's prefix cache goes by adapter name. A name from the update alone would come again on resume.
        path = self._folder / f"mage-{update:06d}-{uuid.uuid4().hex}"
        self._save(path)
        try:
            self._endpoint.call("load_lora_adapter", {"lora_name": path.name, "lora_path": str(path)}, str)
        except RequestError as error:
            if "already been loaded" not in str(error):  # by a try whose reply was lost
                raise RunError(
                    f"vLLM cannot load the adapter {path}: {error}\n"
                    f"{_HINT} Its --max-lora-rank must be at least model.lora_rank."
                ) from None
        return _Adapter(path.name, self._model, self._endpoint)

    def close(self) -> None:
        self._unload_all()
        self._endpoint.close()

    def _save(self, path: Path) -> None:
        network = self._model.network
        trained = {name: whole(weight) for name, weight in network.trainable().items()}
        tensors = get_peft_model_state_dict(network.model, trained, save_embedding_layers=False)
        with staged(path) as stage:
            network.model.active_peft_config.save_pretrained(str(stage))
            save_file(tensors, stage / "adapter_model.safetensors")

    def _unload_all(self) -> None:
        """Every adapter in the folder, also one that a killed run left on the server."""
        for path in sorted(self._folder.glob("mage-*")):
            with suppress(RequestError, RunError):  # the server may have forgotten it, or be gone
                self._endpoint.call("unload_lora_adapter", {"lora_name": path.name}, str, retry=False)
            shutil.rmtree(path, ignore_errors=True)
