"""A model in this process, as a policy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mage.agent.policy import Policy, Prompt, Reply, Request
from mage.agent.roles import with_roles
from mage.config.model import ModelSettings
from mage.core.errors import InputError
from mage.models.local.chat import Chat
from mage.models.local.foresight import foresee
from mage.models.local.grammar import CUT_OFF, End
from mage.models.local.network import Network
from mage.models.local.sampler import Branch, Sampler
from mage.models.local.weights import load_weights


def _check_vocabulary(network: Network, chat: Chat) -> None:
    rows = len(network.causal_lm.get_input_embeddings().weight)
    for token in chat.encode(Prompt("Rules.", "Go.", 1)).ids:
        if token >= rows:
            raise InputError(
                f"The chat template of {chat.tokenizer.name_or_path} writes the token {token}, and the model embeds "
                f"only {rows}. Save the model with its own tokenizer, or after resize_token_embeddings."
            )


@dataclass(frozen=True)
class LocalModel:
    network: Network
    chat: Chat
    sampler: Sampler
    context_tokens: int
    temperature: float = 1.0

    @classmethod
    def of(cls, network: Network, tokenizer: Any, settings: ModelSettings, by_line: bool = False) -> "LocalModel":
        chat = Chat.of(network.causal_lm, tokenizer, by_line)
        _check_vocabulary(network, chat)
        context = settings.context_limit(network.config)
        return cls(network, chat, Sampler(network, settings.kv_tokens, settings.pass_tokens), context)

    def at(self, temperature: float) -> "LocalModel":
        """The same model and cache, at another temperature."""
        return replace(self, temperature=temperature)

    def load(self, weights: Path) -> None:
        load_weights(self.network, weights)
        self.sampler.forget()

    def frozen_copy(self, weights: Path | None = None) -> "LocalModel":
        """With these weights, or else the present ones."""
        network = self.network.frozen_copy()
        if weights:
            load_weights(network, weights)
        sampler = Sampler(network, self.sampler.kv_tokens, self.sampler.pass_tokens)
        sampler.lock = self.sampler.lock  # they share the trunk
        return replace(self, network=network, sampler=sampler)

    def fits(self, prompt: Prompt) -> bool:
        encoded = self.chat.encode(prompt)
        return len(encoded.ids) + encoded.longest_reply <= self.context_tokens

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        if requests and requests[0].prompt.foreseen:
            with self.sampler.lock:
                return foresee(self.network, self.chat, requests, self.context_tokens, self.sampler.pass_tokens)
        askers: dict[Prompt, list[int]] = {}
        for index, request in enumerate(requests):
            askers.setdefault(request.prompt, []).append(index)
        roots, opened = [], {}
        for prompt, members in askers.items():
            if self.fits(prompt):
                ids, grammar, _, opened[ids] = self.chat.encode(prompt)
                roots.append(Branch(list(ids), None, ids, grammar, members))
        keys = np.array([request.key % 2**64 for request in requests], np.uint64)
        replies = [Reply(overflow=True)] * len(requests)
        with self.sampler.lock:
            branches = self.sampler.sample(roots, keys, self.temperature)
        for branch in branches:
            record = branch.record(self.temperature)
            assert isinstance(branch.state, End)
            prompt = requests[branch.members[0]].prompt
            text = self.chat.reply_text(prompt, record.ids, branch.state, opened[record.prompt_ids])
            reply = Reply(
                text, branch.cut_off or branch.state is CUT_OFF, len(record.prompt_ids), len(record.ids), record
            )
            for member in branch.members:
                replies[member] = reply
        return replies


@dataclass(frozen=True)
class Cast:
    """A trained model, and the frozen ones that take a role from it."""

    model: LocalModel
    actor: Policy | None = None
    writer: LocalModel | None = None

    def at(self, temperature: float, sampler: Policy | None = None, writer_temperature: float | None = None) -> Policy:
        """The whole agent. A `sampler` answers for the trained model."""
        writer = self.writer and self.writer.at(temperature if writer_temperature is None else writer_temperature)
        return with_roles(sampler or self.model.at(temperature), self.actor, writer)
