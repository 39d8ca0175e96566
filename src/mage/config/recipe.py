"""A recipe: every setting of a run."""

from typing import Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from mage.config.agent import AgentSettings
from mage.config.base import Settings
from mage.config.model import STARTER, ModelSettings, SamplingSettings, ServingSettings, Url
from mage.config.training import (
    CreditSettings,
    Fraction,
    GuardSettings,
    LoggingSettings,
    LossSettings,
    TrainingSettings,
    WarmStartSettings,
)

Seat = Literal["first", "second", "both"]
Method = Literal["mage", "literal", "lamer", "grpo", "gigpo", "react", "reflexion", "amem"]


class EnvSettings(Settings):
    """Any other key is an option of the environment, which checks it."""

    model_config = ConfigDict(extra="allow")

    name: str
    """A name from `mage list`, `openspiel:GAME`, an adapter, `file.py:Class` or `module:Class`."""
    timeout: PositiveFloat = 120
    """Seconds that your code may take for any one call, its import and constructor included."""


class OpponentSettings(Settings):
    """Any other key is a parameter of the environment's script, or of your class."""

    model_config = ConfigDict(extra="allow")

    type: str | None = None
    """The type that shares statistics; null makes the name its type."""
    player: str | None = None
    """Your own class, as `file.py:Class` or `module:Class`."""
    checkpoint: str | None = None
    """A run, checkpoint or export that plays, frozen."""
    model: str | None = None
    """A model that plays: served if `base_url` is set."""
    base_url: Url | None = None
    """Its OpenAI-compatible endpoint."""
    persona: str = ""
    """Text added to that model's rules."""

    @model_validator(mode="after")
    def _one_player(self) -> Self:
        if sum(map(bool, (self.player, self.checkpoint, self.model))) > 1:
            raise ValueError("give only one of player, checkpoint and model")
        if (self.base_url or self.persona) and not self.model:
            raise ValueError("base_url and persona need a model")
        if self.model_extra and (self.model or self.checkpoint):
            raise ValueError(f"a model takes no parameters, but got {', '.join(self.model_extra)}")
        return self

    @property
    def scripted(self) -> bool:
        return not (self.player or self.checkpoint or self.model)


class EvolutionSettings(Settings):
    enabled: bool = False
    """Let the pool evolve."""
    size: PositiveInt = 10
    """Opponents in the pool."""
    every: PositiveInt = 10
    """Epochs between generations."""
    updates_per_epoch: PositiveInt = 1
    """An epoch is this many updates."""
    remove: Fraction = 0.2
    """The least fit share of the pool, which is removed."""
    mutate: Fraction = 0.3
    """The share of the survivors that is mutated."""
    add: Fraction = 0.1
    """Newcomers, as a share of the pool."""
    fitness: Literal["strength", "regret"] = "strength"
    """How well an opponent does against the agent, or how much the agent leaves on the table."""


class PopulationSettings(Settings):
    mix: dict[str, NonNegativeFloat] | None = None
    """Weights by opponent name or type; null takes the environment's own."""
    opponents: dict[str, OpponentSettings] = Field(default_factory=dict)
    """Your own opponents, by name."""
    seat: Seat = "both"
    """Where the agent sits in training."""
    switch_probability: Fraction = 0.0
    """The share of groups whose opponent is replaced before a random later episode."""
    evolution: EvolutionSettings = EvolutionSettings()


class ProtocolSettings(Settings):
    stop_at_win: bool = False
    """End a meta-episode at its first win."""
    replay_deal: bool = False
    """Give every episode the chance events of the first."""
    reward_scale: PositiveFloat = 1.0
    """A factor on rewards in training. Scores are reported without it."""


class EvalSettings(Settings):
    samples: PositiveInt = 1000
    """Test meta-episodes, over all opponents and seats."""
    mix: dict[str, NonNegativeFloat] | None = None
    """The test opponents; null takes `population.mix`."""
    seat: Seat = "both"
    """Where the agent sits."""
    episodes: PositiveInt | None = None
    """Episodes in a test meta-episode; null takes `episodes`."""
    temperature: NonNegativeFloat = 0.0
    """0 decodes greedily."""
    exact: bool = True
    """Enumerate every deal in place of sampling, where the game is small and decoding is greedy."""
    controls: bool = True
    """Score both controls too, at the end of training."""
    switch_at: int | None = Field(default=None, ge=2)
    """Replace the opponent with one of another type before this episode."""
    save_playbook: str | None = None
    """Write what the first test meta-episode learnt to this file."""


class Recipe(AgentSettings):
    description: str = ""
    """One line for `mage list`."""
    method: Method = "mage"
    """A preset of memory and credit settings. Keys given beside it win."""
    derive: bool = True
    """Training derives what is not given from the environment and the model. False keeps the defaults listed here."""
    seed: NonNegativeInt = 0
    """Keys every draw of training. Validation and test tasks do not depend on it."""
    episodes: PositiveInt = 3
    """Episodes in a meta-episode."""
    env: EnvSettings
    population: PopulationSettings = PopulationSettings()
    protocol: ProtocolSettings = ProtocolSettings()
    model: ModelSettings = ModelSettings()
    sampling: SamplingSettings = SamplingSettings()
    serving: ServingSettings = ServingSettings()
    warm_start: WarmStartSettings = WarmStartSettings()
    training: TrainingSettings = TrainingSettings()
    credit: CreditSettings = CreditSettings()
    loss: LossSettings = LossSettings()
    guard: GuardSettings = GuardSettings()
    eval: EvalSettings = EvalSettings()
    logging: LoggingSettings = LoggingSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.memory.playbook and not (self.memory.reflects and self.memory.history_window):
            raise ValueError("memory.playbook needs reflections in memory.mode, and a memory.history_window")
        if self.memory.playbook and self.memory.retrieval:
            raise ValueError("memory.playbook and memory.retrieval exclude each other")
        if (self.memory.retrieval or self.eval.save_playbook) and not self.memory.reflects:
            raise ValueError("memory.retrieval and eval.save_playbook need reflections in memory.mode")
        if (self.eval.switch_at or 0) > (episodes := self.eval.episodes or self.episodes):
            raise ValueError(f"eval.switch_at is past the last episode, {episodes}. Raise eval.episodes")
        if self.sampling.vllm_url and (self.model.name == STARTER or not self.model.uses_lora):
            raise ValueError("sampling.vllm_url needs a pretrained model.name and model.finetune=lora")
        if self.sampling.vllm_url and self.actions.mode != "free":
            raise ValueError("sampling.vllm_url needs actions.mode=free: vLLM does not return masked scores")
        if self.reflection.form == "quote" and (self.sampling.vllm_url or self.model.base_url):
            raise ValueError("reflection.form=quote needs a model in this process: a server cannot mask its replies")
        if self.training.freeze_writer and (self.sampling.vllm_url or self.training.sharding == "fsdp"):
            raise ValueError("training.freeze_writer works with neither sampling.vllm_url nor training.sharding=fsdp")
        return self

    @property
    def needs_reference(self) -> bool:
        """Whether any call is anchored to the model that reinforcement learning started from."""
        return bool(self.loss.action_kl or (self.loss.reflection_kl and self.memory.reflects))

    @property
    def agent(self) -> AgentSettings:
        fields = {name: getattr(self, name) for name in AgentSettings.model_fields}
        if self.prompts.brief is None:
            fields["prompts"] = self.prompts.model_copy(update={"brief": self.model.name == STARTER})
        return AgentSettings(**fields)
