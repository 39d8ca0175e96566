"""The training loop: warm start, then play, credit, learn, evolve, guard and save."""

import logging
import shutil
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn, Protocol, TypeVar

from safetensors.torch import save_file

from mage.agent.policy import Policy
from mage.algorithms.credit import Normaliser, assign_advantages
from mage.core.errors import InputError, RunError
from mage.core.keys import derive
from mage.envs.failures import describe_error
from mage.evaluation.diagnosis import FINDINGS, tasks_differ
from mage.evaluation.guard import REWARD, Guard, Holdout, Scores, mean_score
from mage.evaluation.suite import Suite
from mage.models.local.model import LocalModel
from mage.models.local.weights import load_weights
from mage.models.remote.budget import Budget, BudgetSpentError
from mage.rollout.mix import resolve_mix
from mage.rollout.pool import Pool
from mage.rollout.runner import Runner
from mage.rollout.schedule import TrainingTasks
from mage.rollout.trajectory import Assignment, MetaEpisode
from mage.rollout.transcripts import transcript_row
from mage.runs.checkpoint import WEIGHTS, WRITER, Checkpoint
from mage.runs.folder import METRICS, TRANSCRIPTS, RunFolder
from mage.training.cluster import Cluster
from mage.training.forecast import forecasts
from mage.training.learner import Learner
from mage.training.metrics import Monitor, groups_of, tally_play
from mage.training.patience import Patience
from mage.training.sharding import gathered
from mage.training.stopping import Interrupted, StoppedError, StopSignal
from mage.training.update import learn, learning_rate
from mage.training.warm_start import warm_start

log = logging.getLogger(__name__)

Progress = Callable[[str, int, int, Mapping[str, Any]], None]
"""Told the stage, the steps done and due, and the latest figures."""

T = TypeVar("T")
_MAX_SKIPPED_UPDATES = 5
_OVERRUN = 2  # episodes


class Stateful(Protocol):
    def state(self) -> dict[str, Any]: ...

    def load(self, state: Mapping[str, Any]) -> None: ...


@dataclass
class Hooks:
    """What the loop leaves to its caller."""

    sampler: Callable[[int], Policy]
    """The policy that plays an update, with the present weights."""
    describe_agent: Callable[[Path], None]
    """Adds what a checkpoint needs besides weights and state."""
    progress: Progress = lambda *_: None
    budget: Budget = field(default_factory=Budget)
    stop: StopSignal = field(default_factory=StopSignal)


class Trainer:
    def __init__(self, runner: Runner, model: LocalModel, folder: RunFolder, cluster: Cluster, hooks: Hooks) -> None:
        self.runner, self.model, self.folder, self.cluster, self.hooks = runner, model, folder, cluster, hooks
        self.recipe = recipe = runner.recipe
        environment = runner.environment
        self.tasks = TrainingTasks(environment, recipe)
        self.learner = Learner(model.network, recipe, cluster)
        self.pool = Pool(environment, resolve_mix(environment, recipe.population), recipe.population.evolution)
        self.normaliser, self.monitor = Normaliser(recipe.credit), Monitor()
        self.guard, self.holdout = Guard(), Holdout(runner) if recipe.guard.every else None
        self.patience = Patience(recipe.training)
        self.update = 0
        self._saved_at: int | None = None
        self._skipped_in_a_row = 0

    def run(self, resume_from: Checkpoint | None) -> None:
        if resume_from:
            self._restore(resume_from)
        elif self.recipe.episodes > 1 and not tasks_differ(self.runner, Suite(self.runner).assignments):
            log.warning(f"In random play, every task went the same way. {FINDINGS['nothing-to-adapt-to'][1]}")
        if self.recipe.warm_start.steps and not (resume_from or self.recipe.training.start_from):
            for step, loss in enumerate(warm_start(self.runner, self.model, self.learner), 1):
                self.hooks.progress("Warm start", step, self.recipe.warm_start.steps, {"loss": loss})
        with self.hooks.stop.deferred():
            if self.holdout and self.recipe.training.updates and not resume_from:
                self._check_holdout(self.holdout)
            self._save()
            first = self.folder.checkpoint(0).path / WEIGHTS
            if self.learner.reference:
                load_weights(self.learner.reference, first)
            if self.model.writer:
                load_weights(self.model.writer.network, first)
                self.model.writer.sampler.forget()
            try:
                while self.update < self.recipe.training.updates and not self.patience.spent:
                    self._one_update()
            except Exception as error:
                self._save_and_raise(error)
            self._save()

    def _save_and_raise(self, error: Exception) -> NoReturn:
        """Whatever went wrong, the updates before it are worth keeping."""
        agreed = isinstance(error, StoppedError) or self.cluster.size == 1  # saving needs every rank
        if agreed and self.learner.is_whole:
            self._save()
        saved = f"Update {self._saved_at} is saved in {self.folder.path}. Continue with --resume."
        if isinstance(error, InputError | RunError):
            kind = InputError if isinstance(error, InputError) else StoppedError
            raise kind(f"{str(error).rstrip('.')}. {saved}") from None
        error.add_note(saved)
        raise error

    def _one_update(self) -> None:
        recipe, began = self.recipe, time.perf_counter()
        played, failures = self._play()
        played_at = time.perf_counter()
        totals = self._learn(played)
        totals["failures"] = failures
        self.update += 1
        row = {
            "update": self.update,
            **self.monitor.row(totals),
            "learning_rate": learning_rate(recipe, self.update),
        }
        row["seconds"] = {"play": played_at - began, "learn": time.perf_counter() - played_at}
        self._skipped_in_a_row = 0 if totals["steps"] else self._skipped_in_a_row + 1
        self.patience.observe(row["reward_by_episode"])

        is_last = self.update == recipe.training.updates
        try:
            row |= self._evolve(played)
            if self.holdout and (self.update % recipe.guard.every == 0 or is_last):
                row["guard"] = self._check_holdout(self.holdout)
        finally:  # the update is whole, whatever became of these
            self._log(row, played)
        if row.get("guard", {}).get("action") == "stop":
            raise StoppedError(f"The guard stopped the run. The best update was {self.guard.best_update}.")
        if self._skipped_in_a_row >= _MAX_SKIPPED_UPDATES:
            raise StoppedError(f"The gradient was not finite in {_MAX_SKIPPED_UPDATES} updates in a row.")
        if self.update % recipe.training.checkpoint_every == 0 or self.update == self.guard.best_update:
            self._save()

    def _learn(self, played: Sequence[MetaEpisode]) -> Counter[str]:
        """Credit and steps for the next update. Returns totals over all ranks, or fails and changes nothing."""
        recipe, cluster, normaliser = self.recipe, self.cluster, deepcopy(self.normaliser)
        with self.learner.all_or_nothing():
            extra = forecasts(played, self.model, recipe.loss.forecast, recipe.sampling.temperature)
            assign_advantages(played, normaliser, recipe.protocol.reward_scale, cluster.total)
            totals = cluster.total(tally_play(played, self.runner.environment, recipe.episodes))
            totals.update(learn(self.learner, played, recipe, self.update + 1, extra))
        self.normaliser = normaliser
        return totals

    def _on_all_ranks(self, play: Callable[[], T]) -> T | None:
        """Play with whole weights. Returns None on every rank if any was interrupted or spent its cap."""
        result, failure = None, None
        with gathered(self.model.network):
            try:
                result = play()
            except (BudgetSpentError, Interrupted):
                pass
            except Exception as error:
                if self.cluster.size == 1:
                    raise
                failure = f"Rank {self.cluster.rank}: {describe_error(error)}"
        self.model.sampler.forget()
        outcomes = self.cluster.gather((result is not None, failure))
        if failures := [failure for _, failure in outcomes if failure]:
            raise StoppedError(failures[0])
        return result if all(finished for finished, _ in outcomes) else None

    def _assignments(self, update: int) -> list[Assignment]:
        """This rank's share. The last groups are those that overrun."""
        training = self.recipe.training
        key, groups = derive(self.recipe.seed, "update", update), range(training.groups)[self.cluster.share]
        first_long = training.groups - int(training.overrun * training.groups)
        return [
            replace(each, tasks=[*each.tasks, *[each.tasks[-1]] * _OVERRUN]) if each.group >= first_long else each
            for each in self.tasks.groups(key, groups, training.batch_size, self.pool.mix)
        ]

    def _play(self) -> tuple[list[MetaEpisode], int]:
        """This rank's whole meta-episodes of the next update, and the number that failed on all ranks."""
        training, cluster, update = self.recipe.training, self.cluster, self.update + 1
        assignments = self._assignments(update)

        def play() -> list[MetaEpisode]:
            with self.hooks.stop.immediate():  # playing changes no state, and waits for no other rank
                return self.runner.play(assignments, self.hooks.sampler(update))

        if (played := self._on_all_ranks(play)) is None:
            if signals := list(filter(None, cluster.gather(self.hooks.stop.received))):
                raise StoppedError(f"Stopped by {signals[0]}.")
            raise StoppedError("Served opponents have reached serving.max_requests or serving.max_tokens.")
        own = [meta.failure_message for meta in played if meta.failure]
        failures = [message for messages in cluster.gather(own) for message in messages]
        try:
            self.runner.check_failure_rate(len(failures), training.groups * training.batch_size, "".join(failures[:1]))
        except RunError as error:
            raise StoppedError(str(error)) from None
        return [meta for meta in played if not meta.failure], len(failures)

    def _evolve(self, played: Sequence[MetaEpisode]) -> dict[str, Any]:
        if not self.recipe.population.evolution.enabled:
            return {}
        tallies: Counter[str] = Counter()
        for members in groups_of(played):
            if opponent := members[0].assignment.tasks[len(members[0].episodes) - 1].opponent:
                tallies.update(Pool.tally(opponent, [meta.episodes[-1].reward for meta in members]))
        self.pool.observe(self.cluster.total(tallies))
        founders = {"founders": self.pool.members()} if self.update == 1 else {}
        if not self.pool.is_due(self.update):
            return founders
        return founders | {"generation": self.pool.evolve(derive(self.recipe.seed, "evolution", self.update))}

    def _score(self, holdout: Holdout) -> Scores | None:
        """None if served opponents have spent their cap, in which case the next update will stop the run."""
        policy = self.model.at(self.recipe.eval.temperature)
        own = self._on_all_ranks(lambda: holdout.score(policy, self.cluster.share))
        return own and {part: self.cluster.interleave(values) for part, values in own.items()}

    def _roll_back(self, holdout: Holdout) -> str | None:
        """Return to the best update's weights and optimiser. Says what is wrong if that is no cure."""
        best = self.folder.checkpoint(self.guard.best_update)
        if damage := best.damage():
            return damage
        self.learner.restore(best)
        scores = self._score(holdout)
        if scores and holdout.falls(self.guard.best, scores)[0].confirmed:
            return "its weights no longer earn what they did"
        return None

    def _check_holdout(self, holdout: Holdout) -> dict[str, Any]:
        if not (scores := self._score(holdout)):
            return {}
        falls, action = self.guard.judge(holdout, self.update, scores), None
        if confirmed := [str(fall) for fall in falls if fall.confirmed]:
            action, best, outcome = self.recipe.guard.action, self.guard.best_update, ""
            if action == "rollback":
                outcome = f" Rolled back to update {best}."
                if problem := self._roll_back(holdout):
                    action, outcome = "stop", f" Cannot roll back to update {best}: {problem}."
            log.warning(f"Update {self.update}: regression on the holdout: {'; '.join(confirmed)}.{outcome}")
        if not any(fall.triggered for fall in falls) and self.update:
            self.patience.judge(self.update - self.guard.best_update, scores[REWARD])
        return {
            "scores": {part: mean_score(values) for part, values in scores.items()},
            "falls": [asdict(fall) for fall in falls if fall.triggered],
            "action": action,
            "best_update": self.guard.best_update,
        }

    def _log(self, row: dict[str, Any], played: Sequence[MetaEpisode]) -> None:
        kept = [
            members[0] for members in groups_of(played) if members[0].assignment.group < self.recipe.logging.transcripts
        ]
        rows = [{"update": self.update, **transcript_row(meta, self.runner.environment)} for meta in kept]
        rows = sorted((row for part in self.cluster.gather(rows) for row in part), key=lambda row: row["group"])

        def write() -> None:
            self.folder.append(METRICS, [row])
            self.folder.append(TRANSCRIPTS, rows)
            self.monitor.warn(row, still_exploring=2 * self.update <= self.recipe.training.updates + 1)
            self.hooks.progress("Training", self.update, self.recipe.training.updates, row)

        self.cluster.on_leader(write)

    def _parts(self) -> dict[str, Stateful]:
        """Draws are keyed by the update, so its number is also the random state, schedule and task cursor."""
        return {
            "pool": self.pool,
            "normaliser": self.normaliser,
            "guard": self.guard,
            "monitor": self.monitor,
            "patience": self.patience,
        }

    def _save(self) -> None:
        if self._saved_at == self.update:
            return
        files, budget = self.learner.tensors(), self.hooks.budget
        spent = self.cluster.total({"requests": budget.requests, "tokens": budget.tokens})

        def write() -> None:
            state = {name: part.state() for name, part in self._parts().items()}
            state |= {"log_sizes": self.folder.log_sizes(), "served": dict(spent)}
            with self.folder.checkpoint(self.update).write(self.update, state) as stage:
                for name, tensors in files.items():
                    save_file(tensors, stage / name)
                if self.model.writer:
                    shutil.copyfile(
                        (self.folder.checkpoint(0).path if self.update else stage) / WEIGHTS, stage / WRITER
                    )
                self.hooks.describe_agent(stage)
            self.folder.prune(self.recipe.training.keep_checkpoints)

        self.cluster.on_leader(write)
        self._saved_at = self.update
        if trunk := self.model.network.trunk:
            trunk.forget()  # a run resumed from here starts without it, and must round as this one does

    def _restore(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.state()
        for name, part in self._parts().items():
            part.load(state.get(name, {}))  # format 1 has no patience
        self.learner.restore(checkpoint)
        self.hooks.budget.requests = self.cluster.portion(state["served"]["requests"])
        self.hooks.budget.tokens = self.cluster.portion(state["served"]["tokens"])
        self.update = self._saved_at = checkpoint.update
