"""The parts of a multimodal model that text never reaches: towers for images or sound, and their projectors."""

from typing import Any


def towers(model: Any) -> list[str]:
    """The names of the outermost such modules. A model of text alone has none."""
    text_config = model.config.get_text_config()
    others = [getattr(model.config, name, None) for name in model.config.sub_configs]
    others = [config for config in others if config is not None and config is not text_config]
    if not others:
        return []
    decoder = model.get_decoder()
    reached = {*decoder.modules(), *model.get_output_embeddings().modules()}
    found: list[str] = []
    for name, module in model.named_modules():
        if name.startswith(tuple(f"{outer}." for outer in found)):
            continue
        has_other_config = any(getattr(module, "config", None) is config for config in others)
        if has_other_config or reached.isdisjoint(module.modules()):
            found.append(name)
    return found
