"""Which model plays, and within which budgets."""

import json
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mage.config.base import Settings
from mage.core.errors import InputError
from mage.core.secrets import holds_a_key, names_a_credential, names_a_variable

STARTER = "starter"
_FIXED_FIELDS = ("model", "messages", "tools", "stream", "n")
_OPTIONAL_FIELDS = ("temperature", "seed", "max_tokens")


def _plain_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.username or parts.password or parts.query:
        # Not a ValueError, which would be reported together with the value.
        raise InputError("A URL may not hold a password or query: run folders keep it. See serving.api_key_env.")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a URL such as http://localhost:8000/v1")
    return url


def _variable_name(name: str) -> str:
    if not names_a_variable(name):
        raise InputError(
            "serving.api_key_env and serving.key_env_by_url take the name of a variable, such as MY_API_KEY with no $, "
            "and never the key itself: run folders keep it. Export the key, and give the variable's name."
        )
    return name


Url = Annotated[str, AfterValidator(_plain_url)]
Variable = Annotated[str, AfterValidator(_variable_name)]


def short_context(model_config: object) -> int | None:
    """The length beyond which a model with LongRoPE, such as Phi, reads every position differently."""
    rotary = getattr(model_config, "rope_parameters", None) or {}
    return rotary["original_max_position_embeddings"] if rotary.get("rope_type") == "longrope" else None


class StarterSettings(Settings):
    layers: PositiveInt = 2
    """Transformer layers."""
    width: int = Field(default=64, gt=0, multiple_of=32)
    """Hidden size, a multiple of 32."""
    vocabulary: int = Field(default=2048, ge=260)
    """The most tokens that its tokenizer may have."""
    sentences: NonNegativeInt = 0
    """The most sentences that are one token each, besides. They are those that recur in the demonstrations."""
    numbers: int = Field(default=0, ge=0, le=10_000)
    """Whole numbers up to this are one token each, and [near ones are alike](starter.md#numbers). 0 is none."""
    head_width: Literal[16, 32] = 32
    """Channels in an attention head."""
    weight_scale: PositiveFloat = 0.5
    """The spread of its first weights, times the root of `width`."""


class ServingSettings(Settings):
    api_key_env: Variable | None = None
    """The environment variable with the key of the run's one server. Null sends `OPENAI_API_KEY` to OpenAI and to
    `OPENAI_BASE_URL`, and no key anywhere else."""
    key_env_by_url: dict[Url, Variable] = Field(default_factory=dict)
    """For several servers: each one's URL, and the variable with its key."""
    concurrency: PositiveInt = 8
    """Requests in flight."""
    timeout: PositiveFloat = 120
    """Seconds to wait for one reply. One that may pass 1,024 tokens gets longer, in proportion."""
    retries: NonNegativeInt = 8
    """Further tries for a failed request."""
    max_requests: PositiveInt | None = None
    """Stop once served models have been sent this many requests, retries included. Training saves first."""
    max_tokens: PositiveInt | None = None
    """The same cap, in the tokens of prompts, replies and hidden reasoning."""
    tool_format: Literal["api", "plain"] = "api"
    """How tools are offered: in the API's own fields, or as plain text, for a model whose template has no tools."""
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """Fields to add to every chat request. Null leaves one out. It may hold no secret."""

    @model_validator(mode="after")
    def _extra_body_is_safe(self) -> Self:
        body = self.extra_body
        if names_a_credential(body) or holds_a_key("", json.dumps(body), self.api_key_env):
            raise InputError("serving.extra_body seems to hold a secret: run folders keep it. See serving.api_key_env.")
        for field, value in body.items():
            if field in _FIXED_FIELDS or (field in _OPTIONAL_FIELDS and value is not None):
                raise ValueError(f"extra_body cannot set {field}, which the run's own settings decide")
        return self


class ModelSettings(Settings):
    name: str = STARTER
    """A hub name, a folder, or `starter` for the embedded model."""
    base_url: Url | None = None
    """An OpenAI-compatible endpoint that serves `name`. Such a model plays, and cannot be trained."""
    finetune: Literal["auto", "lora", "qlora", "full"] = "auto"
    """`auto` trains all of the starter model, and a LoRA adapter on any other. `qlora` holds the base in 4 bits."""
    lora_rank: PositiveInt = 8
    """The adapter's rank, on every linear layer."""
    lora_alpha: PositiveFloat = 16
    """The adapter's scale, times its rank."""
    lora_layers: PositiveInt | None = None
    """Adapt only this many top layers; null adapts all. What the layers below compute is kept across updates."""
    lora_experts: bool = False
    """Also adapt a mixture's router and stacked experts. Every pass then copies all the experts."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """`auto` takes CUDA, or else the CPU."""
    trust_remote_code: bool = False
    """Allow code from the model's repository to run."""
    context_tokens: PositiveInt | None = None
    """The limit on prompt plus reply; null takes the model's own."""
    pass_tokens: PositiveInt = 2048
    """Merged tokens in one forward pass. It may always exceed its longest call by half of this."""
    kv_tokens: PositiveInt = 32768
    """Tokens in the sampler's cache of prompts, and again in that of the replies that it is decoding."""
    activation_checkpointing: bool = False
    """Recompute activations in the backward pass, to save memory."""
    starter: StarterSettings = StarterSettings()

    @model_validator(mode="after")
    def _adapter_has_a_base(self) -> Self:
        if not self.is_pretrained and self.uses_lora:
            raise ValueError("the starter model has no pretrained weights to adapt. Leave model.finetune at auto")
        return self

    def context_limit(self, model_config: object) -> int:
        """The tokens that one call may hold, given the model's own configuration."""
        own = getattr(model_config, "max_position_embeddings", None)
        wanted = self.context_tokens or short_context(model_config)
        return min(limit for limit in (wanted, self.kv_tokens, own) if limit)

    @property
    def is_pretrained(self) -> bool:
        return self.name != STARTER

    @property
    def uses_lora(self) -> bool:
        return self.finetune in ("lora", "qlora") or (self.finetune == "auto" and self.is_pretrained)


class SamplingSettings(Settings):
    temperature: PositiveFloat = 1.0
    """The temperature in training, for sampler and trainer alike."""
    vllm_url: Url | None = None
    """A vLLM server that does a run's sampling: training, the guard and the final scores."""
    importance_cap: PositiveFloat = 2.0
    """The cap on the trainer's probability over vLLM's, which weights each token."""
