"""A `transformers` causal LM seen as two functions: tokens to hidden states, and hidden states to logits."""

import copy
import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers.utils.versions import require_version

from mage.agent.policy import Tokens
from mage.core.errors import InputError
from mage.models.local.attention import TREE_ATTENTION, Plan, TreePlan
from mage.models.local.fused import FusedLayers
from mage.models.local.grammar import WideMask
from mage.models.local.layout import Visibility
from mage.models.local.tree import Indices, Tree, leaves, pad

log = logging.getLogger(__name__)

_LOGITS_PER_CHUNK = {"cpu": 1 << 22, "cuda": 1 << 26}
_RULED_OUT = -1e9  # finite, so that entropy and KL need no special case
_PROBE = np.array([(1, 2, 3, 4, 5, 6), (1, 2, 7, 8, 9, 3)])


def is_out_of_memory(error: BaseException) -> bool:
    wording = ("out of memory", "can't allocate memory", "cannot allocate memory")
    return isinstance(error, MemoryError) or any(words in str(error).lower() for words in wording)


def positions_per_chunk(vocabulary: int, device: str) -> int:
    return max(1, _LOGITS_PER_CHUNK.get(device, _LOGITS_PER_CHUNK["cpu"]) // vocabulary)


def chunks(allowed: Sequence[Tokens | None], size: int) -> Iterator[Indices]:
    """Positions in sets of at most `size`. Masked ones go together, since they need few rows of the output layer."""
    is_masked = np.array([bool(tokens) for tokens in allowed])
    for alike in (np.flatnonzero(is_masked), np.flatnonzero(~is_masked)):
        for start in range(0, len(alike), size):
            yield alike[start : start + size]


class Trunk(Protocol):
    def output(self, sequences: Sequence[Sequence[int]], rows: Indices, positions: Indices) -> Tensor:
        """What the frozen lower layers make of each (sequence, position)."""

    def copied(
        self, sequences: Sequence[Sequence[int]], rows: Indices, positions: Indices
    ) -> dict[int, tuple[Tensor, Tensor]]:
        """Their keys and values there."""

    def forget(self) -> None: ...


class Distributions(NamedTuple):
    """The policy at some positions, over the tokens that any of them allows."""

    logprobs: Tensor
    """(position, column)."""
    tokens: Indices
    """The token of each column, in rising order."""

    def columns(self, tokens: Indices) -> Indices:
        return np.searchsorted(self.tokens, tokens)


class Network:
    def __init__(self, model: Any, bf16: bool = False) -> None:
        """`model` is a causal LM, or a peft wrapper around one. Dropout is turned off for good."""
        self.model, self.bf16 = model, bf16
        self.causal_lm = model.get_base_model() if hasattr(model, "peft_config") else model
        self.backbone = self.causal_lm.base_model
        self.head = self.causal_lm.get_output_embeddings()
        self.config = self.causal_lm.config.get_text_config()
        self.device: torch.device = self.head.weight.device
        self.dtype: torch.dtype = torch.bfloat16 if bf16 else self.head.weight.dtype
        self.vocabulary = np.arange(len(self.head.weight))
        self.positions_per_chunk = positions_per_chunk(len(self.vocabulary), self.device.type)
        # The first ids are control tokens, and on a row of those, rounding alone can change half of a model's output.
        self.probe = [tuple(row) for row in (_PROBE + len(self.vocabulary) // 8).tolist()]
        self.tokens_computed = 0
        self.merges_prefixes = False
        self.trunk: Trunk | None = None
        self.fused: FusedLayers | None = None
        model.eval()
        if self.device.type == "cuda":  # cuDNN's attention plans afresh for each length, and every pass has a new one
            torch.backends.cuda.enable_cudnn_sdp(False)
        if obstacle := self._adopt_tree_attention():
            log.warning(f"{self.config.model_type} {obstacle}, so it runs on plain sequences, without merging.")
        elif FusedLayers.suit(layers := self.layers()):
            self.fused = FusedLayers(layers, self._windows(), self.head, self.dtype)
            with self.fused.in_use():
                is_right = self.reproduces_model()
            self.fused.forget()
            self.fused = self.fused if is_right else None

    def agrees(self, found: Tensor, expected: Tensor) -> bool:
        """As far as rounding allows."""
        return bool((found - expected).norm() < (0.05 if self.bf16 else 1e-3) * expected.norm())

    @torch.no_grad()
    def reproduces_model(self) -> bool:
        """Whether a small tree gets the logits that the model's own forward pass gave it at load."""
        try:
            hidden, index = self.hidden(self.probe)
            # A first token's activations are huge, and rounding alone moves its logits by a tenth.
            return self.agrees(self.logits(hidden, self.vocabulary)[self.tensor(index[:, 1:])], self._expected[:, 1:])
        except (TypeError, ValueError, RuntimeError, LookupError) as failure:
            if is_out_of_memory(failure):
                raise
            return False

    @torch.no_grad()
    def _adopt_tree_attention(self) -> str | None:
        """Switch to tree attention if that reproduces the model's own logits; otherwise say why not."""
        with self.autocast():
            self._expected = self.causal_lm(input_ids=self.tensor(np.array(self.probe)), use_cache=False).logits.float()
        if not self.reproduces_model():
            raise InputError(f"{self.config.model_type} models have an output layer that MAGE cannot follow.")
        kinds = set(getattr(self.config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}
        if kinds or getattr(self.causal_lm, "_is_stateful", False):
            return f"has {' and '.join(sorted(kinds)) or 'recurrent'} layers"
        if not getattr(self.causal_lm, "_supports_attention_backend", False):
            return "has its own attention code"
        original = self.config._attn_implementation
        self.causal_lm.set_attn_implementation(TREE_ATTENTION)
        self.merges_prefixes, tree = True, Tree.of(self.probe)
        try:
            self.run(tree.values, tree.depth, plan := TreePlan(Visibility.of_whole(tree)))
            # The probe is too short to show a window that a layer keeps in its mask alone.
            self.merges_prefixes = plan.windows == self._windows() and self.reproduces_model()
        except (TypeError, ValueError, RuntimeError):
            self.merges_prefixes = False
        if self.merges_prefixes:
            return None
        self.causal_lm.set_attn_implementation(original)
        return "gives other results on a prefix tree"

    def _windows(self) -> list[int | None]:
        window = getattr(self.config, "sliding_window", None)
        kinds = getattr(self.config, "layer_types", None) or ["sliding_attention"] * self.config.num_hidden_layers
        return [window if kind == "sliding_attention" else None for kind in kinds]

    def autocast(self) -> torch.autocast:
        is_fused = self.fused and self.fused.is_active  # their weights are already in that type
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16 and not is_fused)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def run(self, tokens: Indices, positions: Indices, plan: Plan) -> Tensor:
        """The final hidden state of each token."""
        with self.autocast():
            output = self.backbone(
                input_ids=self.tensor(tokens)[None],
                position_ids=self.tensor(positions)[None],
                use_cache=False,
                tree_plan=plan,
            )
        self.tokens_computed += len(tokens)
        hidden: Tensor = output.last_hidden_state.flatten(0, -2)
        return hidden

    def hidden(self, sequences: Sequence[Tokens]) -> tuple[Tensor, Indices]:
        """Hidden states of sorted sequences in one pass, and the row for each (sequence, position)."""
        if not self.merges_prefixes:
            tokens = pad(sequences).clip(min=0)  # padding comes last, where a causal model cannot see it
            self.tokens_computed += tokens.size
            with self.autocast():
                output = self.backbone(input_ids=self.tensor(tokens), use_cache=False)
            return output.last_hidden_state.flatten(0, 1), np.arange(tokens.size).reshape(tokens.shape)
        longest, leaf = leaves(sequences)
        tree = Tree.of(longest)
        plan = TreePlan(Visibility.of_whole(tree))
        if self.trunk:
            plan.trunk_output = self.trunk.output(longest, tree.row, tree.depth)
        return self.run(tree.values, tree.depth, plan), tree.node_at[leaf]

    def _project(self, hidden: Tensor, tokens: Indices) -> Any:
        head = self.head
        if len(tokens) == len(self.vocabulary):
            return (self.fused.head() if self.fused else head)(hidden)
        rows = self.tensor(tokens)
        if type(head) is not torch.nn.Linear:  # an adapter wraps it
            return head(hidden)[:, rows]
        return functional.linear(hidden, head.weight[rows], None if head.bias is None else head.bias[rows])

    def logits(self, hidden: Tensor, tokens: Indices) -> Tensor:
        """For these tokens alone, which are in rising order."""
        with self.autocast():
            logits: Tensor = self._project(hidden, tokens).float()
        scale = (getattr(self.config, "logit_scale", 1) or 1) / (getattr(self.config, "logits_scaling", 1) or 1)
        logits = logits if scale == 1 else logits * scale
        cap = getattr(self.config, "final_logit_softcapping", None)
        return torch.tanh(logits / cap) * cap if cap else logits

    def log_probabilities(self, hidden: Tensor, allowed: Sequence[Tokens | None], temperature: float) -> Distributions:
        """The policy at each position. Sampler and trainer both get it here, so they cannot disagree."""
        narrow = [None if isinstance(tokens, WideMask) else tokens for tokens in allowed]
        counts = np.array([len(tokens or ()) for tokens in narrow])
        listed = np.fromiter(chain.from_iterable(filter(None, narrow)), np.int64, counts.sum())
        tokens = np.unique(listed) if counts.all() else self.vocabulary
        logits = self.logits(hidden, tokens)
        logits = logits if temperature == 1 else logits / temperature
        if counts.any():
            rows = np.repeat(np.arange(len(counts)), counts)
            bias = torch.zeros_like(logits)
            bias[self.tensor(np.flatnonzero(counts))] = _RULED_OUT
            bias[self.tensor(rows), self.tensor(np.searchsorted(tokens, listed))] = 0
            logits = logits + bias
        for mask in {tokens for tokens in allowed if isinstance(tokens, WideMask)}:
            ruled_out = torch.full_like(logits[0], _RULED_OUT).index_fill_(0, self.tensor(mask.indices), 0)
            rows = np.flatnonzero(
                [isinstance(tokens, WideMask) and (tokens is mask or tokens == mask) for tokens in allowed]
            )
            logits = logits.index_add(0, self.tensor(rows), ruled_out.expand(len(rows), -1))
        return Distributions(logits.log_softmax(-1), tokens)

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    def frozen_copy(self) -> "Network":
        """A copy that shares every weight that is not trained. Under LoRA it costs one more adapter."""
        shared = {id(weight): weight for weight in self.model.parameters() if not weight.requires_grad}
        twin = copy.deepcopy(self, shared | {id(self.trunk): self.trunk})
        twin.model.eval().requires_grad_(False)
        return twin

    def layers(self) -> list[Any]:
        names = self.causal_lm._no_split_modules or ()
        named = [module for module in self.backbone.modules() if type(module).__name__ in names]
        inner = {part for module in named for part in module.modules() if part is not module}  # Mamba names both
        return [module for module in named if module not in inner]

    def checkpoint_activations(self) -> None:
        require_version("transformers>=5.24")  # earlier ones sample from checkpointed layers without their cache
        model = self.causal_lm  # transformers renamed this method within the supported range
        enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
        enable({"use_reentrant": False})
        for layer in self.layers():
            # A layer recomputes only in training mode. Its children stay out of it, so dropout stays off.
            layer.training = True
