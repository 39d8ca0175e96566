"""A recipe: every setting of a run. Inner layers take one part of it: `agent`, `rollout`, `eval` or `learning`."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from mage.config.agent import AgentSettings
from mage.config.evaluation import EvalSettings
from mage.config.model import ModelSettings, SamplingSettings, ServingSettings
from mage.config.rollout import MAX_ENVS, EnvSettings, ListedEnv, PopulationSettings, ProtocolSettings, RolloutSettings
from mage.config.training import (
    CreditSettings,
    GuardSettings,
    LearningSettings,
    LoggingSettings,
    LossSettings,
    TrainingSettings,
    WarmStartSettings,
)
from mage.core.errors import InputError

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
    env: EnvSettings | None = None
    envs: tuple[ListedEnv, ...] = Field(default=(), max_length=MAX_ENVS)
    """Several environments, in place of `env`."""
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
    def _has_environments(self) -> Self:
        if self.env and self.envs:
            raise ValueError("Give env or envs, not both. An option of a listed environment goes in its entry")
        if not (self.env or self.envs):
            raise ValueError("The key 'env' is required, or a list under 'envs'")
        if self.envs and not any(entry.weight for entry in self.envs):
            raise ValueError("Every weight in envs is 0, which holds all out. Give one a weight above 0")
        for number, entry in enumerate(self.envs):
            for earlier in self.envs[:number]:
                played = [each.model_dump(exclude={"weight", "label", "timeout"}) for each in (entry, earlier)]
                if played[0] == played[1]:
                    raise ValueError(f"envs lists {entry.name} twice with the same options. List it once")
                if entry.heading.lower() == earlier.heading.lower():
                    raise ValueError(f"Two entries of envs are called {entry.heading}. Give each its own `label`")
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.memory.rule == "retrieval" or self.eval.save_playbook) and not self.memory.reflects:
            raise ValueError("memory.rule=retrieval and eval.save_playbook need reflections in memory.mode")
        if (self.eval.switch_at or 0) > (episodes := self.eval.episodes or self.episodes):
            raise ValueError(f"eval.switch_at is past the last episode, {episodes}. Raise eval.episodes")
        if self.sampling.vllm_url and not self.model.is_pretrained:
            raise ValueError("sampling.vllm_url needs a pretrained model.name")
        if self.reflection.form == "quote" and self.model.base_url:
            raise ValueError("reflection.form=quote needs a local model: a chat endpoint cannot mask its replies")
        if self.training.freeze_writer and self.sampling.vllm_url:
            raise ValueError("training.freeze_writer does not work with sampling.vllm_url")
        if self.training.freeze_writer and self.player.model:
            raise ValueError("training.freeze_writer and player.model together leave nothing to train")
        return self

    @model_validator(mode="after")
    def _can_be_sharded(self) -> Self:
        obstacles = {
            "training.freeze_writer, which keeps a whole copy of the model": self.training.freeze_writer,
            "training.optimizer=muon, which needs whole matrices": self.training.optimizer == "muon",
            "model.starter.numbers, which holds some rows still": self.model.starter.numbers,
            "model.finetune=qlora, which packs its weights": self.model.finetune == "qlora",
        }
        if self.training.sharding == "fsdp" and (found := [name for name, is_set in obstacles.items() if is_set]):
            raise ValueError(f"training.sharding=fsdp does not work with {', or with '.join(found)}")
        return self

    @property
    def _listed(self) -> dict[str, ListedEnv]:
        return {entry.heading if len(self.envs) > 1 else "": entry for entry in self.envs}

    @property
    def env_weights(self) -> dict[str, float]:
        """By label, and they sum to 1. The label of a run's only environment is empty."""
        total = sum(entry.weight for entry in self.envs)
        return {label: entry.weight / total for label, entry in self._listed.items()} or {"": 1.0}

    def on(self, label: str) -> Self:
        """This recipe for one of its environments alone."""
        if not self.envs:
            return self
        entry = self._listed[label]
        population = {"population": entry.population} if entry.population else {}
        return self.model_copy(update={"env": entry.alone, "envs": (), **population})

    @property
    def env_names(self) -> list[str]:
        return [self.on(label).only_env.name for label in self.env_weights]

    @property
    def env_title(self) -> str:
        return ", ".join(self.env_weights) or self.only_env.name

    @property
    def only_env(self) -> EnvSettings:
        if len(self.envs) > 1:
            raise InputError(
                f"This takes one environment, and envs lists {self.env_title}. "
                f"Choose by label, as in env.name={self.envs[0].heading}."
            )
        return self.env or self.envs[0].alone

    @property
    def server_urls(self) -> list[str]:
        sections = [self.on(label).population for label in self.env_weights]
        opponents = [opponent.base_url for section in sections for opponent in section.opponents.values()]
        return [url for url in (self.model.base_url, self.player.base_url, self.sampling.vllm_url, *opponents) if url]

    @property
    def needs_reference(self) -> bool:
        """Whether any call is anchored to the model that reinforcement learning started from."""
        on_actions = self.loss.action_kl and not self.player.model
        return bool(on_actions or (self.loss.reflection_kl and self.memory.reflects))

    @property
    def agent(self) -> AgentSettings:
        fields = {name: getattr(self, name) for name in AgentSettings.model_fields}
        if self.prompts.brief is None:
            fields["prompts"] = self.prompts.model_copy(update={"brief": not self.model.is_pretrained})
        return AgentSettings(**fields)

    @property
    def rollout(self) -> RolloutSettings:
        env, population = self.only_env, self.on("").population
        return RolloutSettings(env, self.episodes, population, self.protocol, self.training.max_failure_rate)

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
            trains_actions=not self.player.model,
        )
