"""Keep a vLLM server's weights in step with the trainer's: an adapter for each rank, or one whole model for all."""

import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import get_peft_model_state_dict
from pydantic import BaseModel, Field
from safetensors.torch import save_file

from mage.agent.policy import Policy
from mage.config.model import ServingSettings
from mage.core.atomic import staged
from mage.core.errors import RunError
from mage.models.local.model import LocalModel
from mage.models.local.weights import whole
from mage.models.remote.endpoint import Endpoint, RequestError
from mage.models.remote.vllm_policy import Sample, VllmPolicy, complete

_SAME_PATH = "and let it read the run folder under the same path. If it was restarted, continue with --resume."
_ADAPTER_HINT = f"Start vLLM with --enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, {_SAME_PATH}"
_WEIGHTS_HINT = f"For full fine-tuning, start vLLM with VLLM_SERVER_DEV_MODE=1, {_SAME_PATH}"
_LOADING_PATIENCE = 10
_PROBE_TOKENS = 4
_NOISE = 0.1  # in a log-probability, between two batches in bf16


class _Card(BaseModel):
    id: str
    max_model_len: int | None = None


class _Models(BaseModel):
    data: list[_Card] = Field(min_length=1)


class _Reset(BaseModel):
    success: bool


def _alike(one: Sample, other: Sample) -> bool:
    same_tokens = one.token_ids == other.token_ids
    return same_tokens and np.allclose(one.logprobs.token_logprobs, other.logprobs.token_logprobs, 0, _NOISE)


class VllmSampler:
    def __init__(self, model: LocalModel, url: str, serving: ServingSettings, folder: Path, leads: bool = True) -> None:
        """`folder` is this rank's own. Only the rank that `leads` sends whole weights, so the others must wait."""
        self.holds_adapters = hasattr(model.network.model, "peft_config")
        self._hint = _ADAPTER_HINT if self.holds_adapters else _WEIGHTS_HINT
        self._endpoint = Endpoint(url.rstrip("/").removesuffix("/v1") + "/v1", serving, self._hint)
        self._folder, self._leads = folder.resolve(), leads
        self._stored = set(model.network.causal_lm.state_dict())  # asked later, FSDP would drop its gathered weights
        try:
            base = self._endpoint.call("models", None, _Models.model_validate_json).data[0]  # adapters come after it
            self._base_name = base.id
            self._model = replace(model, context_tokens=min(model.context_tokens, base.max_model_len or 2**63))
            if leads:
                self._check_server()
        except RequestError as error:
            raise RunError(f"vLLM cannot sample for this run: {error}") from None

    def synchronised(self, update: int, temperature: float) -> Policy:
        """Have the server load the present weights, in place of those before."""
        self._clear()
        name = self._base_name
        if self.holds_adapters:
            name = self._load_adapter(self._new_path(update), self._adapter_tensors())
        elif self._leads:
            self._load_weights(self._new_path(update))
        return VllmPolicy(name, self._model.at(temperature), self._endpoint)

    def close(self) -> None:
        self._clear()
        self._endpoint.close()

    def _probe(self, name: str, tokens: int, **fields: Any) -> Sample:
        return complete(self._endpoint, name, self._model.chat.tokens("One, two,"), tokens, seed=0, **fields)

    def _check_server(self) -> None:
        """Find now what would otherwise spoil the gradient in silence."""
        certain = self._probe(self._base_name, 1, temperature=1.0, allowed_token_ids=[0])
        if certain.logprobs.token_logprobs[0] < -1e-3:
            raise RunError(
                "vLLM's log-probabilities leave out masks and the temperature. "
                "Start it with --logprobs-mode processed_logprobs."
            )
        if self.holds_adapters and self._ignores_adapters():
            raise RunError(
                "vLLM loads this model's adapters and then ignores them: a random one changed nothing. It may know "
                "the layers by other names, or have --lora-target-modules. Use model.finetune=full, or no vllm_url."
            )

    def _ignores_adapters(self) -> bool:
        """A new adapter is zero, so a loud one stands in for it."""
        config, generator = self._model.network.model.active_peft_config, torch.Generator().manual_seed(0)
        spread = config.r**0.5 / config.lora_alpha  # which makes its term about as large as its input
        tensors = {
            name: spread * torch.randn(tensor.shape, generator=generator) if "lora_B" in name else tensor
            for name, tensor in self._adapter_tensors().items()
        }
        try:
            names = (self._base_name, self._load_adapter(self._new_path(0), tensors))
            return _alike(*(self._probe(name, _PROBE_TOKENS, temperature=0.0) for name in names))
        finally:
            self._clear()

    def _new_path(self, update: int) -> Path:
        # vLLM's prefix cache goes by adapter name. A name from the update alone would come again on resume.
        return self._folder / f"mage-{update:06d}-{uuid.uuid4().hex}"

    def _adapter_tensors(self) -> Mapping[str, torch.Tensor]:
        network = self._model.network
        trained = {name: whole(weight) for name, weight in network.trainable().items()}
        tensors: Mapping[str, torch.Tensor]
        tensors = get_peft_model_state_dict(network.model, trained, save_embedding_layers=False)
        return tensors

    def _load_adapter(self, path: Path, tensors: Mapping[str, torch.Tensor]) -> str:
        with staged(path) as stage:
            self._model.network.model.active_peft_config.save_pretrained(str(stage))
            save_file(dict(tensors), stage / "adapter_model.safetensors")
        body = {"lora_name": path.name, "lora_path": str(path)}
        try:
            self._endpoint.call("load_lora_adapter", body, str, patience=_LOADING_PATIENCE)
        except RequestError as error:
            if "already been loaded" not in str(error):  # by a try whose reply was lost
                raise RunError(
                    f"vLLM cannot load the adapter {path}: {error}\n"
                    f"{self._hint} Its --max-lora-rank must be at least model.lora_rank."
                ) from None
        return path.name

    def _load_weights(self, path: Path) -> None:
        network, root = self._model.network, self._endpoint.url.removesuffix("/v1")
        dtype = torch.bfloat16 if network.bf16 else torch.float32
        tensors = {name: whole(weight.to(dtype)) for name, weight in network.causal_lm.named_parameters()}
        tensors |= {name: whole(buffer) for name, buffer in network.causal_lm.named_buffers() if name in self._stored}
        with staged(path) as stage:
            network.causal_lm.save_pretrained(stage, state_dict=tensors)  # which restores a checkpoint's own names
        body = {"method": "reload_weights", "kwargs": {"weights_path": str(path)}}
        try:
            self._endpoint.call(f"{root}/collective_rpc", body, str, patience=_LOADING_PATIENCE)
            reset = self._endpoint.call(f"{root}/reset_prefix_cache", {}, _Reset.model_validate_json)
        except RequestError as error:
            raise RunError(f"vLLM cannot load the weights {path}: {error}\n{self._hint}") from None
        if not reset.success:
            raise RunError("vLLM kept a cache of the old weights, since it is busy. Give this run a server of its own.")

    def _clear(self) -> None:
        """All that is in the folder, also an adapter that a killed run left on the server."""
        for path in sorted(self._folder.glob("mage-*")):
            if self.holds_adapters:
                with suppress(RequestError, RunError):  # the server may have forgotten it, or be gone
                    self._endpoint.call("unload_lora_adapter", {"lora_name": path.name}, str, retry=False)
            shutil.rmtree(path, ignore_errors=True)
