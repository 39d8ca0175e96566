"""vLLM's routes over a real small model, with plain `transformers` and `peft`."""

import threading

import torch
from chat_double import Response, refusal
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import mage

NEUTRAL = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}


class Vllm:
    def __init__(self, folder, max_model_len=4096, noise=0.0, raw_logprobs=False, ignores_adapters=False):
        """`noise` scales the logits a little, as other kernels would."""
        self.raw_logprobs, self.ignores_adapters = raw_logprobs, ignores_adapters
        self.base, self.reloads = AutoModelForCausalLM.from_pretrained(folder), 0
        self.folder, self.max_model_len, self.noise = folder, max_model_len, noise
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.adapters, self.ever_loaded = {}, []
        # As in vLLM, the prefix cache goes by adapter name and outlives an unload.
        self.cache = {}
        self.lock = threading.Lock()

    def __call__(self, path, body):
        outside_v1 = {"/collective_rpc": self._collective_rpc, "/reset_prefix_cache": self._reset_prefix_cache}
        route = outside_v1.get(path) or getattr(self, path.removeprefix("/v1/"), None)
        with self.lock:
            return route(body) if route else Response({"detail": "Not Found"}, 404)

    def models(self, _):
        cards = [{"id": name, "max_model_len": None} for name in self.adapters]
        return Response({"data": [{"id": self.folder, "max_model_len": self.max_model_len}, *cards]})

    def _collective_rpc(self, body):
        assert body["method"] == "reload_weights"
        self.base.load_state_dict(load_file(f"{body['kwargs']['weights_path']}/model.safetensors"))
        self.reloads += 1
        return Response({"results": [None]})

    def _reset_prefix_cache(self, _):
        self.cache.clear()
        return Response({"success": True})

    def load_lora_adapter(self, body):
        name = body["lora_name"]
        if name in self.adapters:
            return refusal(400, f"The lora adapter '{name}' has already been loaded.")
        base = AutoModelForCausalLM.from_pretrained(self.folder)
        self.adapters[name] = PeftModel.from_pretrained(base, body["lora_path"])
        self.ever_loaded.append(name)
        return Response(f"Success: LoRA adapter '{name}' added successfully.")

    def unload_lora_adapter(self, body):
        if self.adapters.pop(body["lora_name"], None) is None:
            return refusal(404, "The lora adapter cannot be found.")
        return Response("Success")

    @torch.no_grad()
    def logits(self, name, ids):
        if (name, ids) not in self.cache:
            model = self.base if self.ignores_adapters else self.adapters.get(name, self.base)
            self.cache[name, ids] = model(torch.tensor([ids])).logits[0, -1] * (1 + self.noise)
        return self.cache[name, ids]

    def completions(self, body):
        name, prompt = body["model"], tuple(body["prompt"])
        if name not in (self.folder, *self.adapters):
            return refusal(404, f"The model `{name}` does not exist.")
        if len(prompt) + body["max_tokens"] > self.max_model_len:
            return refusal(400, f"This model's maximum context length is {self.max_model_len} tokens.")
        if any(body.get(field) != value for field, value in NEUTRAL.items()) or not -(2**63) <= body["seed"] < 2**63:
            return refusal(400, "A sampling field is unset or out of range.")
        generator, ids, logprobs, reason = torch.Generator().manual_seed(body["seed"]), [], [], "length"
        while len(ids) < body["max_tokens"] and reason == "length":
            logits = masked = self.logits(name, (*prompt, *ids))
            if allowed := body.get("allowed_token_ids"):
                masked = logits.masked_fill(~torch.isin(torch.arange(len(logits)), torch.tensor(allowed)), -torch.inf)
            policy = (masked / (body["temperature"] or 1)).log_softmax(-1)
            drawn = torch.multinomial(policy.exp(), 1, generator=generator) if body["temperature"] else policy.argmax()
            ids.append(int(drawn))
            logprobs.append(float((logits.log_softmax(-1) if self.raw_logprobs else policy)[ids[-1]]))
            text = self.tokenizer.decode(ids, skip_special_tokens=body.get("skip_special_tokens", True))
            if ids[-1] in body.get("stop_token_ids", ()) or any(stop in text for stop in body.get("stop", ())):
                reason = "stop"
        choice = {
            "text": text,
            "finish_reason": reason,
            "token_ids": ids if body.get("return_token_ids") else None,
            "logprobs": None if body.get("logprobs") is None else {"token_logprobs": logprobs},
        }
        return Response({"model": name, "choices": [choice]})


class _Pick(mage.Episode):
    opening = mage.Step("Your action", ("pass", "bet"))

    def step(self, action):
        won = action == "bet"
        return mage.Step("Done", reward=float(won), ending=mage.Ending.WIN if won else mage.Ending.LOSS)


class AlwaysBet(mage.Environment):
    rules = "pass or bet"

    def start(self, task, seed):
        return _Pick()
