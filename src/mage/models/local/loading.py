"""Load or create a local model: device, precision, LoRA, and clear messages when that fails."""

import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    BitsAndBytesConfig,
)

from mage.config.model import ModelSettings
from mage.core.errors import InputError, RunError, missing_extra
from mage.core.keys import derive
from mage.models.local.model import LocalModel
from mage.models.local.network import Network, is_out_of_memory
from mage.models.local.rotary import steady_positions
from mage.models.local.trunk import cache_trunk

log = logging.getLogger(__name__)


def choose_device(wanted: str) -> torch.device:
    """MPS must be asked for: it compiles and keeps a graph for each new shape, and nearly every pass has one."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    name = wanted if wanted != "auto" else "cuda" if present["cuda"] else "cpu"
    if not present[name]:
        raise InputError(f"model.device is {name}, but torch finds no such device. Try model.device=auto.")
    return torch.device(name, int(os.environ.get("LOCAL_RANK", 0))) if name == "cuda" else torch.device(name)


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def use_bf16(precision: str, device: torch.device, config: Any) -> bool:
    if precision == "fp32":
        return False
    if not has_fast_bf16(device):
        obstacle = f"is unsupported or emulated on this {device.type.upper()}, and would be slower"
    elif device.type == "cpu" and config.get_text_config().hidden_size < 256:
        obstacle = "would be slower on this CPU for so small a model"
    else:
        return True
    if precision == "bf16":
        log.warning(f"bf16 {obstacle}, so this run uses fp32.")
    return False


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn whatever loading raises into one message."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise RunError(f"The model {name} does not fit in memory. {_SMALLER}") from None
        lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
        reason = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
        hint = "Check model.name: a causal LM with safetensors weights, on a hub that you can reach or in a folder."
        raise InputError(f"Cannot load the model {name}: {reason[:300]}\n{hint}") from None


_SMALLER = "Use a smaller model, model.finetune=lora, or more ranks with training.sharding=fsdp."


def _adapter_base(name: str) -> str | None:
    file = Path(name) / "adapter_config.json"
    return str(json.loads(file.read_text())["base_model_name_or_path"]) if file.is_file() else None


def load_config(settings: ModelSettings) -> Any:
    with explained(settings.name):
        name = _adapter_base(settings.name) or settings.name
        return AutoConfig.from_pretrained(name, trust_remote_code=settings.trust_remote_code)


def _model_class(config: Any) -> Any:
    """Some checkpoints with a vision tower are listed only as models of images and text."""
    only_with_images = (
        type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    )
    return AutoModelForImageTextToText if only_with_images and not config.is_encoder_decoder else AutoModelForCausalLM


def skeleton(config: Any, settings: ModelSettings) -> Any:
    """The model with shapes and no weights."""
    with explained(settings.name), torch.device("meta"):
        return _model_class(config).from_config(config, trust_remote_code=settings.trust_remote_code)


def _check_fit(config: Any, settings: ModelSettings, dtype: torch.dtype) -> None:
    """The kernel would kill a process that loads more than the machine has, with no message."""
    needed = skeleton(config, settings).num_parameters() * dtype.itemsize
    if hasattr(os, "sysconf") and needed > (total := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
        raise RunError(
            f"The model {settings.name} does not fit: its weights take {needed / 1e9:.1f} GB, "
            f"and this machine has {total / 1e9:.1f} GB. Use a smaller model or a larger machine."
        )


def add_lora(model: Any, settings: ModelSettings) -> Any:
    from mage.models.local.lora import add_adapter  # peft is slow to import

    return add_adapter(model, settings)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive(seed, "weights"))
        yield


def _finish(model: Any, tokenizer: Any, settings: ModelSettings, bf16: bool, by_line: bool = False) -> LocalModel:
    steady_positions(model, settings)
    network = Network(model.to(choose_device(settings.device)), bf16)
    cache_trunk(network, settings)
    if settings.activation_checkpointing:
        network.checkpoint_activations()
    return LocalModel.of(network, tokenizer, settings, by_line)


def random_model(
    config: Any,
    tokenizer: Any,
    settings: ModelSettings,
    precision: str,
    seed: int,
    by_line: bool,
    initialise: Callable[[Any], None] = lambda _model: None,
) -> LocalModel:
    """`by_line` is as for `Chat`. `initialise` may change the random weights."""
    with explained(settings.name), _seeded(seed):
        model = AutoModelForCausalLM.from_config(config)
        initialise(model)
        return _finish(model, tokenizer, settings, use_bf16(precision, choose_device(settings.device), config), by_line)


def stored_parts(folder: Path) -> tuple[Any, Any]:
    """The configuration and the tokenizer in a checkpoint of a model that was not pretrained."""
    with explained(str(folder)):
        return AutoConfig.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


def _grown_vocabulary(tokenizer: Any, model: Any, base: str, trust: bool) -> int:
    """The size of an adapter's tokenizer if it has outgrown the model, and otherwise 0."""
    if len(tokenizer) <= len(model.get_input_embeddings().weight):
        return 0
    with suppress(OSError, ValueError):  # the base may come with no tokenizer
        if len(tokenizer) <= len(AutoTokenizer.from_pretrained(base, trust_remote_code=trust)):
            return 0  # some models list tokens that they never embed, such as one for images
    return len(tokenizer)


def load_tokenizer(name: str, trust_remote_code: bool) -> Any:
    """An adapter that has no tokenizer takes its model's."""
    with explained(name):
        base = _adapter_base(name)
        is_own = not base or (Path(name) / "tokenizer_config.json").is_file()
        return AutoTokenizer.from_pretrained(name if is_own else base, trust_remote_code=trust_remote_code)


def _in_four_bits(settings: ModelSettings, dtype: torch.dtype) -> dict[str, Any]:
    if not find_spec("bitsandbytes"):
        raise missing_extra("qlora", "model.finetune=qlora")
    packing = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)
    return {"quantization_config": packing, "device_map": {"": choose_device(settings.device)}}


def pretrained_parts(
    settings: ModelSettings, config: Any, dtype: torch.dtype, seed: int = 0, trainable: bool = True
) -> tuple[Any, Any]:
    """The model with any adapter, and its tokenizer. Unless it is in 4 bits, it is on the CPU."""
    name, trust = settings.name, settings.trust_remote_code
    packing = _in_four_bits(settings, dtype) if settings.finetune == "qlora" else {}
    if not packing:
        _check_fit(config, settings, dtype)
    with explained(name), _seeded(seed):
        base, tokenizer = _adapter_base(name), load_tokenizer(name, trust)
        model, report = _model_class(config).from_pretrained(
            base or name,
            dtype=dtype,
            trust_remote_code=trust,
            use_safetensors=True,
            output_loading_info=True,
            **packing,
        )
        if missing := sorted(report["missing_keys"]):
            raise InputError(f"{name} is not a whole causal LM: it lacks {len(missing)} weights, such as {missing[0]}.")
        for module in model.modules() if packing else ():
            module.support_avx512bf16_for_cpu = False  # or sampling would repack it in a form that has no gradient
        if base:
            from mage.models.local.lora import load_adapter

            vocabulary = _grown_vocabulary(tokenizer, model, base, trust)
            model = load_adapter(model, name, settings, trainable, vocabulary)
        elif trainable and settings.uses_lora:
            model = add_lora(model, settings)
    return model, tokenizer


def load_pretrained(
    settings: ModelSettings, precision: str = "auto", seed: int = 0, trainable: bool = True
) -> LocalModel:
    """`settings.name` is a hub name, a model folder, or a folder with a peft adapter."""
    config = load_config(settings)
    bf16 = use_bf16(precision, choose_device(settings.device), config)
    # Trained weights stay in fp32, where small updates are not rounded away.
    dtype = torch.bfloat16 if bf16 and (settings.uses_lora or not trainable) else torch.float32
    model, tokenizer = pretrained_parts(settings, config, dtype, seed, trainable)
    with explained(settings.name):
        return _finish(model if trainable else model.requires_grad_(False), tokenizer, settings, bf16)
