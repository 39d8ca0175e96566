import json
import math
from contextlib import closing
from statistics import fmean

import pytest

pytest.importorskip("openai", reason="needs the served extra")

import torch
from chat_double import HANG_UP, Response, dead_url, refusal, serving
from support import tiny_model_folder
from vllm_double import Vllm

import mage
from mage.agent.parsing import final_text
from mage.agent.policy import Prompt, Request
from mage.algorithms.loss import Chunk, PolicyGradient
from mage.config.loading import load_recipe
from mage.config.model import ModelSettings, ServingSettings
from mage.config.training import LossSettings
from mage.models.local.loading import load_pretrained
from mage.models.remote.vllm import VllmSampler
from mage.runs.export import export
from mage.training.batch import Example
from mage.training.passes import rescore

PROMPT = Prompt("Play.", "pass or bet", max_tokens=4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_model_folder(tmp_path_factory.mktemp("model"))


@pytest.fixture
def model(folder):
    return load_pretrained(ModelSettings(name=folder), "fp32")


def sampler(model, server, tmp_path, **settings):
    return closing(VllmSampler(model, server.url, ServingSettings(**settings), tmp_path / "adapters"))


@torch.no_grad()
def disturb(model, seed):
    generator = torch.Generator().manual_seed(seed)
    for weight in model.network.trainable().values():
        weight.add_(0.1 * torch.randn(weight.shape, generator=generator))


def largest_gap(model, replies):
    examples = sorted((Example(reply.record, True) for reply in replies), key=lambda e: e.sequence)
    rescore(model.network, examples)
    return max(abs(a - b) for e in examples for a, b in zip(e.rescored, e.record.logprobs, strict=True))


@pytest.mark.parametrize("temperature", [0.6, 1.0])
def test_records_agree_with_the_trainer_after_each_change_of_weights(model, folder, tmp_path, temperature):
    with serving(Vllm(folder)) as server, sampler(model.at(temperature), server, tmp_path) as vllm:
        for update in (1, 2):
            disturb(model, update)
            replies = vllm.synchronised(update).answer([Request(PROMPT, key) for key in range(4)])
            assert largest_gap(model, replies) < 1e-3
            assert {reply.record.prompt_ids for reply in replies} == {model.chat.encode(PROMPT).ids}


def test_members_differ_and_a_key_repeats(model, folder, tmp_path):
    keys = [0, 1, 2, 3, 2**64 - 1]
    with serving(Vllm(folder)) as server, sampler(model.at(3.0), server, tmp_path) as vllm:
        policy = vllm.synchronised(1)
        forward = [reply.record.ids for reply in policy.answer([Request(PROMPT, key) for key in keys])]
        backward = [reply.record.ids for reply in policy.answer([Request(PROMPT, key) for key in keys[::-1]])]
    assert forward == backward[::-1]
    assert len(set(forward)) == len(keys)


def test_an_adapter_name_is_never_reused_not_even_after_a_kill(model, folder, tmp_path):
    double = Vllm(folder)
    with serving(double) as server:
        killed = VllmSampler(model, server.url.removesuffix("/v1"), ServingSettings(), tmp_path / "adapters")
        killed.synchronised(1).answer([Request(PROMPT, 0)])
        with sampler(model, server, tmp_path) as resumed:
            for seed in (1, 2):
                disturb(model, seed)
                assert largest_gap(model, resumed.synchronised(1).answer([Request(PROMPT, 0)])) < 1e-3
                assert list(double.adapters) == double.ever_loaded[-1:]
    assert len(set(double.ever_loaded)) == 3
    assert not double.adapters and not list((tmp_path / "adapters").iterdir())


@pytest.mark.parametrize("thinking", [0, 3])
def test_budgets_and_caps_are_those_of_the_local_sampler(model, folder, tmp_path, thinking):
    requests = [Request(Prompt("Play.", user, 4, thinking), 0) for user in ("pass", "bet", "action")]
    nearly_greedy = model.at(1e-4)
    with serving(Vllm(folder)) as server, sampler(nearly_greedy, server, tmp_path) as vllm:
        replies = vllm.synchronised(1).answer(requests)
    for reply, local in zip(replies, nearly_greedy.answer(requests), strict=True):
        assert (reply.text, reply.cut_off, reply.reply_tokens) == (local.text, local.cut_off, local.reply_tokens)
        assert (reply.record.ids, reply.record.allowed) == (local.record.ids, local.record.allowed)
    assert any(reply.cut_off for reply in replies)


def test_thinking_that_closes_itself_keeps_its_sampled_tag(model, folder, tmp_path):
    tokens, double = model.chat.tokens, Vllm(folder)
    thought, answer = tokens("pass</think>"), (*tokens("bet"), model.chat.tokenizer.eos_token_id)
    stretches = iter([thought + tokens("unwanted"), answer])

    def completions(_):
        ids = next(stretches)
        return Response({"choices": [{"token_ids": ids, "logprobs": {"token_logprobs": [-1.0] * len(ids)}}]})

    double.completions = completions
    with serving(double) as server, sampler(model, server, tmp_path) as vllm:
        [reply] = vllm.synchronised(1).answer([Request(Prompt("", "pass", 4, 20), 0)])
    assert (reply.text, final_text(reply.text), reply.cut_off) == ("<think>pass</think>\n\nbet", "bet", False)
    record = reply.record
    assert tuple(id for id, allowed in zip(record.ids, record.allowed, strict=True) if not allowed) == thought + answer


def test_the_servers_context_limit_overflows_without_a_request(model, folder, tmp_path):
    limit = len(model.chat.encode(PROMPT).ids) + PROMPT.max_tokens
    with serving(Vllm(folder, limit)) as server, sampler(model, server, tmp_path) as vllm:
        policy = vllm.synchronised(1)
        fitting, long = policy.answer([Request(PROMPT, 0), Request(PROMPT._replace(max_tokens=5), 0)])
    assert (fitting.overflow, long.overflow) == (False, True)
    assert sum("prompt" in (body or {}) for body in server.bodies) == 1


def test_a_load_whose_reply_was_lost_still_counts(model, folder, tmp_path):
    double = Vllm(folder)

    def respond(path, body):
        first_load = "/load" in path and not double.adapters
        response = double(path, body)
        return HANG_UP if first_load else response

    with serving(respond) as server, sampler(model, server, tmp_path) as vllm:
        assert vllm.synchronised(1).answer([Request(PROMPT, 0)])[0].record


def test_a_server_that_cannot_sample_is_explained(model, folder, tmp_path):
    double = Vllm(folder)
    double.completions = lambda _: Response({"choices": [{"text": "bet"}]})
    with serving(double) as server, sampler(model, server, tmp_path, retries=0) as vllm:
        assert "token_ids" in vllm.synchronised(1).answer([Request(PROMPT, 0)])[0].error
        for status, fix in ((404, "VLLM_ALLOW_RUNTIME_LORA_UPDATING"), (400, "--max-lora-rank")):
            double.load_lora_adapter = lambda _, status=status: refusal(status)
            with pytest.raises(mage.RunError, match=fix):
                vllm.synchronised(2)
    with dead_url() as url, pytest.raises(mage.RunError, match=url):
        VllmSampler(model, url, ServingSettings(retries=0), tmp_path)


@pytest.mark.parametrize(
    ("overrides", "fix"),
    [
        ({"actions.mode": "free"}, "pretrained"),
        ({"actions.mode": "free", "model.name": "some/model", "model.finetune": "full"}, "lora"),
        ({"model.name": "some/model"}, "actions.mode=free"),
    ],
)
def test_other_combinations_are_refused(overrides, fix):
    with pytest.raises(mage.InputError, match=fix):
        load_recipe("kuhn", {"sampling.vllm_url": "http://127.0.0.1:8000", **overrides})


def test_the_importance_correction_is_truncated():
    # The trainer gives each token 0.4, and vLLM gave 0.8, 0.25 and 0.1: weights 0.5, 1.6, and 4 cut to 2.
    logprob = torch.full((3,), math.log(0.4), requires_grad=True)
    chunk = Chunk(
        policy=torch.tensor([[0.4, 0.6]]).log(),
        reference=None,
        position=torch.zeros(3, dtype=torch.long),
        logprob=logprob,
        sampled=torch.tensor([0.8, 0.25, 0.1]).log(),
        old=logprob.detach(),
        is_action=torch.ones(3),
        count=torch.ones(3),
        positive=torch.tensor([1.0, 0.0, 3.0]),
        negative=torch.tensor([0.0, -2.0, 0.0]),
    )
    loss, logged = PolicyGradient(LossSettings(action_entropy=0), importance_cap=2.0)(chunk)
    loss.backward()
    assert loss.item() == pytest.approx(-(0.5 * 1 + 1.6 * -2 + 2 * 3))
    assert logprob.grad.tolist() == pytest.approx([-0.5, 3.2, -6.0])
    assert logged["logprob_gap"].item() == pytest.approx(math.log(2 * 1.6 * 4))
    assert logged["clipped"] == 0


def test_training_through_the_client_raises_reward(tmp_path):
    recipe, base = tmp_path / "bet.yaml", tmp_path / "base"
    recipe.write_text("""
        env: {name: "vllm_double:AlwaysBet"}
        episodes: 1
        memory: {mode: none}
        actions: {mode: free, max_tokens: 12}
        prompts: {brief: true}
        training: {updates: 14, groups: 4, batch_size: 8, learning_rate: 0.005}
        loss: {action_entropy: 0}
        guard: {every: 0}
        eval: {samples: 4}
    """)
    # The base model knows the tags, and picks its action at random.
    export(mage.train(recipe, {"warm_start.steps": 100, "training.updates": 0}, out=tmp_path / "warm"), base)
    double = Vllm(str(base), noise=0.05)
    with serving(double) as server:
        overrides = {"model.name": str(base), "sampling.vllm_url": server.url}
        run = mage.train(recipe, overrides, out=tmp_path / "run")
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    rewards = [row["reward"] for row in rows]
    assert fmean(rewards[:2]) < 0.7 and fmean(rewards[-7:]) > 0.75  # chance is 0.5
    assert 1e-4 < rows[0]["logprob_gap"] < 0.1
    assert sum(row["calls"] for row in rows) == sum("prompt" in (body or {}) for body in server.bodies)
    assert len(set(double.ever_loaded)) == 14 and not double.adapters
