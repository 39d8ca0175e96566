"""The settings that define how an agent behaves. An export carries exactly these."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from mage.config.base import PluginName, PluginOptions, Settings
from mage.config.model import Url

Language = Literal["en", "zh"]
AGENT_FILE = "agent.json"  # these settings, in a checkpoint or an export


WINDOW_ONLY = {"memory.rule": "window"}
"""Overrides for a player that must not take on the agent's memory rule."""


class MemorySettings(Settings):
    mode: Literal["reflections", "history", "both", "none"] = "reflections"
    """What survives an episode: its reflection, its transcript, both, or nothing."""
    rule: PluginName = "window"
    """What is kept and shown of those. `window` keeps the latest. `playbook` has the model merge those that leave the
    window, and `tally` counts their sentences. `retrieval` keeps all, and recalls those nearest the observation. Or
    [your own](extending.md)."""
    options: PluginOptions = Field(default_factory=dict)
    """That rule's own options, which it checks."""
    budget: int | None = Field(default=None, ge=16)
    """The most tokens that memory may add to a prompt, all told, in any mode. Null sets no limit."""
    history_window: PositiveInt | None = 3
    """How many past episodes the prompt holds. Null keeps all, and is the default beside a `budget`."""
    reflection_max_len: PositiveInt = 512
    """Tokens in a reflection, thinking aside."""
    reflection_sees_memory: bool = True
    """False has each reflection see only its own episode, so that far more of their prompts merge."""
    step_window: NonNegativeInt | None = None
    """How many earlier observations of this episode an action prompt holds; null keeps all. Actions stay."""
    playbook_max_len: PositiveInt = 256
    """Tokens in the playbook."""
    playbook_from: str | None = None
    """A playbook file to start from, or a folder of them to retrieve from after the first episode."""
    embedding_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The encoder used for retrieval."""

    @model_validator(mode="before")
    @classmethod
    def _budget_replaces_window(cls, given: Any) -> Any:
        is_window = isinstance(given, dict) and str(given.get("rule") or "window").lower() == "window"
        return {"history_window": None} | given if is_window and given.get("budget") else given

    @model_validator(mode="after")
    def _notes_leave_a_window(self) -> Self:
        if self.rule in ("playbook", "tally") and not (self.reflects and self.history_window):
            raise ValueError(f"memory.rule={self.rule} needs reflections in memory.mode, and a memory.history_window")
        return self

    @property
    def has_playbook_folder(self) -> bool:
        return bool(self.playbook_from and Path(self.playbook_from).expanduser().is_dir())

    @property
    def reflects(self) -> bool:
        return self.mode in ("reflections", "both")

    @property
    def keeps_transcripts(self) -> bool:
        return self.mode in ("history", "both")


class ActionSettings(Settings):
    mode: Literal["choice", "free"] = "choice"
    """`choice` masks decoding to the legal actions. `free` reads the last `<action>` tag of the reply."""
    max_tokens: PositiveInt = 64
    """Tokens in a free reply or in a free-text slot, thinking aside."""


class ReflectionSettings(Settings):
    form: Literal["free", "quote"] = "free"
    """`free` is any text. `quote` masks decoding to the episode's own sentences, and needs a local model."""
    advice: bool = False
    """A quotation may also say "I should choose the X one.", with any of the episode's first 16 listed actions."""
    diagnosis_words: tuple[str, ...] = ("because", "the reason", "因为", "原因是")
    """A valid `free` reflection holds one of these..."""
    remedy_words: tuple[str, ...] = ("should", "recommend", "应该", "建议")
    """...and one of these. An empty list asks for nothing."""


class PromptSettings(Settings):
    folder: str | None = None
    """A folder whose `system.j2`, `action.j2`, `reflection.j2` or `merge.j2` replace the shipped ones."""
    brief: bool | None = None
    """Leave out instructions and the list of legal actions. Null: only for the starter model. A `player` gets them."""
    reply_start: str | None = None
    """The words that a local model's choice is begun with. Null takes `I choose the`, or none if `brief`."""
    thinking_tokens: NonNegativeInt = 0
    """The budget for thinking before each reply; 0 turns thinking off."""
    observation_max_chars: PositiveInt | None = None
    """A longer observation loses its middle. Null cuts one only if it cannot fit the context."""


class PlayerSettings(Settings):
    """A [frozen model](frozen-player.md) that acts, so that `model` only writes its reflections."""

    model: str | None = None
    """A hub name or a folder, or with `base_url`, the name that the server knows. Null has `model` act."""
    base_url: Url | None = None
    """An OpenAI-compatible endpoint that serves it."""
    temperature: NonNegativeFloat = 0.0
    """Its temperature, in training and in scoring. At 0, equal prompts are asked once."""
    reply_start: str | None = None
    """The words that a local player's choice is begun with. Null takes `I choose the`, or its like in `language`."""

    @model_validator(mode="after")
    def _can_play(self) -> Self:
        if self.base_url and not self.model:
            raise ValueError("base_url needs player.model, the name that the server knows the model by")
        return self

    @property
    def may_vary(self) -> bool:
        """Whether one prompt may get different replies. A server need not repeat itself."""
        return bool(self.model and (self.temperature or self.base_url))


class AgentSettings(Settings):
    language: Language = "en"
    """The language of prompts, rules and actions."""
    memory: MemorySettings = MemorySettings()
    actions: ActionSettings = ActionSettings()
    reflection: ReflectionSettings = ReflectionSettings()
    prompts: PromptSettings = PromptSettings()
    player: PlayerSettings = PlayerSettings()
