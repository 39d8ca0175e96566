"""Play an update's meta-episodes, each rank its share, and agree among ranks on whether to go on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from mage.agent.policy import Policy
from mage.config.training import LearningSettings
from mage.core.errors import RunError
from mage.core.keys import derive
from mage.envs.failures import describe_error
from mage.models.local.model import Cast
from mage.models.remote.budget import BudgetSpentError
from mage.rollout.mix import Mix
from mage.rollout.mixture import Mixture
from mage.rollout.schedule import MixedTasks
from mage.rollout.trajectory import MetaEpisode
from mage.training.cluster import Cluster
from mage.training.hindsight import with_replays
from mage.training.kit import Kit
from mage.training.sharding import gathered
from mage.training.stopping import Interrupted, StoppedError, StopSignal

T = TypeVar("T")
Server = Callable[[int, float], Policy]
"""Sends a sampling server the present weights of an update, and gives their policy at a temperature."""


class UnfinishedPlayError(StoppedError):
    """A signal or a cap on served models ended it."""


@dataclass
class Collector:
    mixture: Mixture
    cast: Cast
    settings: LearningSettings
    cluster: Cluster
    stop: StopSignal
    server: Server | None
    kit: Kit

    def __post_init__(self) -> None:
        self.tasks = MixedTasks(self.mixture)

    def on_all_ranks(self, play: Callable[[], T]) -> T:
        """Play with whole weights. If any rank cannot finish, every rank raises."""
        results, failure = list[T](), None
        with gathered(self.cast.model.network):
            try:
                results.append(play())
            except (BudgetSpentError, Interrupted):
                pass
            except Exception as error:
                if self.cluster.size == 1:
                    raise
                failure = f"Rank {self.cluster.rank}: {describe_error(error)}"
        self.cast.model.sampler.forget()
        finished, failures, signals = zip(
            *self.cluster.gather((bool(results), failure, self.stop.received)), strict=True
        )
        if any(failures):
            raise StoppedError(next(filter(None, failures)))
        if all(finished):
            return results[0]
        if any(signals):
            raise UnfinishedPlayError(f"Stopped by {next(filter(None, signals))}.")
        raise UnfinishedPlayError("Served models have reached serving.max_requests or serving.max_tokens.")

    def with_policy(self, update: int, temperature: float, play: Callable[[Policy], T]) -> T:
        """As `on_all_ranks`. No rank plays before a server has the present weights."""
        sampler = self.on_all_ranks(partial(self.server, update, temperature)) if self.server else None
        # A frozen writer has nothing to explore, so it writes as it will in use.
        return self.on_all_ranks(partial(play, self.cast.at(temperature, sampler, self.settings.holdout_temperature)))

    def collect(self, update: int, mixes: Mapping[str, Mix]) -> tuple[list[MetaEpisode], int]:
        """This rank's whole meta-episodes of an update, and the number that failed on all ranks."""
        training, cluster = self.settings.training, self.cluster
        key, groups = derive(self.settings.seed, "update", update), range(training.groups)[cluster.share]
        assignments = self.kit.assignments(self.tasks.groups(key, groups, training.batch_size, mixes))
        assignments = with_replays(assignments, self.settings)

        def play(policy: Policy) -> list[MetaEpisode]:
            with self.stop.immediate():  # playing changes no state, and waits for no other rank
                return self.mixture.play(assignments, policy)

        played = self.with_policy(update, self.settings.sampling.temperature, play)
        own = [meta.failure_message for meta in played if meta.failure]
        failures = [message for messages in cluster.gather(own) for message in messages]
        total = training.groups * training.batch_size
        try:
            self.mixture.first.check_failure_rate(len(failures), total, "".join(failures[:1]))
        except RunError as error:
            raise StoppedError(str(error)) from None
        return [meta for meta in played if not meta.failure], len(failures)
