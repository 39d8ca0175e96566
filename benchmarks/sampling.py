"""MAGE's sampler beside transformers' batched generation and llama.cpp, on one model, precision and thread.

Each engine reads the prompts and then samples replies of one length. Times are CPU seconds.
"""

import argparse
import json
import resource
import subprocess
import time
from random import Random

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from mage.config.model import ModelSettings
from mage.models.local.grammar import FreeText
from mage.models.local.loading import load_pretrained
from mage.models.local.sampler import Branch
from mage.training.allocator import keep_freed_memory

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def timed(backbone, reply, generate):
    """The whole time, and that of each step after the prompts."""
    starts = []
    with backbone.register_forward_pre_hook(lambda *_: starts.append(time.process_time())):
        generate()
    ended = time.process_time()
    return ended - starts[0], (ended - starts[1 - reply]) / (reply - 1)


def time_mage(model, prompts, group, reply):
    members = np.arange(len(prompts) * group).reshape(-1, group).tolist()
    grammar, keys = FreeText(reply, frozenset()), np.arange(len(prompts) * group, dtype=np.uint64)
    roots = [Branch(list(ids), None, ids, grammar, own) for ids, own in zip(prompts, members, strict=True)]
    model.sampler.forget()
    return timed(model.network.backbone, reply, lambda: model.sampler.sample(roots, keys, 1.0))


def time_transformers(model, prompts, group, reply):
    ids = torch.tensor(prompts)
    settings = {"do_sample": True, "top_k": 0, "num_return_sequences": group, "attention_mask": torch.ones_like(ids)}
    return timed(
        model.base_model, reply, lambda: model.generate(ids, max_new_tokens=reply, min_new_tokens=reply, **settings)
    )


def run_llama_cpp(options, context, count, shared, reply):
    cache = {"bf16": "f16", "fp32": "f32"}[options.precision]  # its 16-bit default is its fastest
    sizes = {"-npp": context, "-npl": count, "-ntg": reply, "-c": (context + reply) * (1 if shared else count) + 1024}
    settings = sizes | {"-m": options.gguf, "-t": 1, "-ctk": cache, "-ctv": cache, "--output-format": "jsonl"}
    command = [
        options.llama_cpp,
        *(str(word) for pair in settings.items() for word in pair),
        *["-pps", "-kvu"] * shared,
    ]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return seconds, json.loads(next(line for line in lines if line.startswith("{")))


def time_llama_cpp(options, prompts, group, reply):
    """Its own benchmark, less the time to load. That shares a group's prompt, and draws no tokens from its logits."""
    loading, _ = run_llama_cpp(options, 1, 1, False, 1)
    seconds, report = run_llama_cpp(options, len(prompts[0]), len(prompts) * group, group > 1, reply - 1)
    return seconds - loading, (seconds - loading) * report["t_tg"] / report["t"] / (reply - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=("bf16", "fp32"), default="bf16")
    parser.add_argument("--contexts", type=int, nargs="+", default=[250, 1000, 4000], help="tokens in a prompt")
    parser.add_argument("--reply", type=int, default=64, help="tokens in a reply")
    parser.add_argument("--distinct", type=int, default=8, help="prompts in the batch of distinct ones")
    parser.add_argument("--gguf", help="the same model in the same precision, for llama.cpp")
    parser.add_argument("--llama-cpp", default="llama-batched-bench")
    options = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()  # as in training, and for both sides
    settings = ModelSettings(name=MODEL, device="cpu", kv_tokens=65536)
    ours = load_pretrained(settings, options.precision, trainable=False)
    theirs = AutoModelForCausalLM.from_pretrained(MODEL, dtype=ours.network.head.weight.dtype)
    engines = [("MAGE", time_mage, ours), ("transformers", time_transformers, theirs)]
    for _, measure, model in engines:
        measure(model, [(1, 2)], 8, 4)
    if options.gguf:
        engines.append(("llama.cpp", time_llama_cpp, options))
    print(f"{theirs.dtype}. Seconds in all (milliseconds a step), and that time over MAGE's.")
    rng = Random(0)
    for count, group in ((options.distinct, 1), (1, 8)):
        for context in options.contexts:
            prompts = [tuple(rng.choices(range(100, 40000), k=context)) for _ in range(count)]
            times = {name: measure(model, prompts, group, options.reply) for name, measure, model in engines}
            cells = [
                f"{name} {whole:.2f} ({1000 * step:.0f}) {whole / times['MAGE'][0]:.2f}x"
                for name, (whole, step) in times.items()
            ]
            print(f"{count} prompts of {context} in groups of {group}:", " | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
