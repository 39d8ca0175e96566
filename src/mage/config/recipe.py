"""A recipe: every setting of a run. Inner layers take one part of it: `agent`, `rollout`, `eval` or `learning`."""

from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from mage.config.agent import AgentSettings
from mage.config.evaluation import EvalSettings
from mage.config.model import STARTER, ModelSettings, SamplingSettings, ServingSettings
from mage.config.rollout import EnvSettings, PopulationSettings, ProtocolSettings, RolloutSettings
from mage.config.training import (
    CreditSettings,
    GuardSettings,
    LearningSettings,
    LoggingSettings,
    LossSettings,
    TrainingSettings,
    WarmStartSettings,
)

Method = Literal["mage", "literal", "lamer", "grpo", "gigpo", "react", "reflexion", "amem"]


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
        if self.memory.rule_name == "playbook" and not (self.memory.reflects and self.memory.history_window):
            raise ValueError("memory.playbook needs reflections in memory.mode, and a memory.history_window")
        if self.memory.playbook and self.memory.retrieval:
            raise ValueError("memory.playbook and memory.retrieval exclude each other")
        if (self.memory.rule_name == "retrieval" or self.eval.save_playbook) and not self.memory.reflects:
            raise ValueError("memory.retrieval and eval.save_playbook need reflections in memory.mode")
        if (self.eval.switch_at or 0) > (episodes := self.eval.episodes or self.episodes):
            raise ValueError(f"eval.switch_at is past the last episode, {episodes}. Raise eval.episodes")
        if self.sampling.vllm_url and self.model.name == STARTER:
            raise ValueError("sampling.vllm_url needs a pretrained model.name")
        if self.reflection.form == "quote" and self.model.base_url:
            raise ValueError("reflection.form=quote needs a local model: a chat endpoint cannot mask its replies")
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

    @property
    def rollout(self) -> RolloutSettings:
        return RolloutSettings(self.env, self.episodes, self.population, self.protocol, self.training.max_failure_rate)

    @property
    def learning(self) -> LearningSettings:
        return LearningSettings(
            seed=self.seed,
            model=self.model,
            sampling=self.sampling,
            warm_start=self.warm_start,
            training=self.training,
            credit=self.credit,
            loss=self.loss,
            guard=self.guard,
            logging=self.logging,
            holdout_temperature=self.eval.temperature,
            needs_reference=self.needs_reference,
        )
