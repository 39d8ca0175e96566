"""Stand-ins for a model and an environment, for tests of the loop that need no torch."""

from dataclasses import dataclass, field

import numpy as np

from mage.agent.policy import Kind, Reply
from mage.agent.prompter import Prompter
from mage.config.loading import amend
from mage.config.recipe import Recipe
from mage.config.rollout import EnvSettings
from mage.envs.protocol import Ending, Environment, Episode, Step, Task
from mage.envs.registry import make_environment
from mage.evaluation.suite import Suite
from mage.rollout.runner import Runner
from mage.rollout.trajectory import Assignment


class Puppet:
    """A policy that keeps what it is asked. Prompts of more than `room` characters overflow."""

    def __init__(self, act=lambda request: request.actions[0], write=None, room=float("inf")):
        self.act, self.write, self.room = act, write or self._numbered, room
        self.requests, self.prompts, self.batches = [], [], []

    def _numbered(self, request):
        return f"{request.kind}{len(self.asked(request.kind))}"

    def asked(self, kind):
        return [request.prompt.user for request in self.requests if request.kind is kind]

    def answer(self, requests):
        self.batches.append(len(requests))
        return [self._answer(request) for request in requests]

    def _answer(self, request):
        if len(request.prompt.user) > self.room:
            return Reply(overflow=True)
        self.requests.append(request)
        self.prompts.append(request.prompt)
        reply = self.act(request) if request.kind is Kind.ACTION else self.write(request)
        return reply if isinstance(reply, Reply) else Reply(reply)


class Walk(Episode):
    def __init__(self, env, task, number):
        self.env, self.task, self.name, self.turn = env, task, f"walk{number}", 0
        self.opening = Step(f"{self.name}-step0", ("go", "stay"))

    def step(self, action):
        self.env.on_step(self.task)
        self.turn += action == "go"
        observation = f"{self.name}-step{self.turn}"
        if self.turn == self.env.length:
            return Step(observation, reward=1, ending=Ending.WIN)
        return Step(observation, ("go", "stay"), valid=action in ("go", "stay"))

    def close(self):
        self.env.closed += 1


class Corridor(Environment):
    """Won by `length` times `go`. Observations name the episode, counted from 1 as they start."""

    rules, max_turns, forfeit = "RULES", 6, -3

    def __init__(self, length=2, on_step=lambda task: None, workers=0):
        super().__init__()
        self.length, self.on_step, self.workers = length, on_step, workers
        self.seeds, self.closed = [], 0

    def start(self, task, seed):
        self.seeds.append(seed)
        return Walk(self, task, len(self.seeds))


def recipe_for(name, overrides=None):
    return amend(Recipe(env=EnvSettings(name=name)), overrides or {})


@dataclass(frozen=True)
class RunnerWithRecipe(Runner):
    recipe: Recipe = field(kw_only=True)


def suite_of(runner):
    return Suite(runner, runner.recipe.eval)


def runner_for(environment, overrides=None, embed=None):
    """`environment` is an instance or a name."""
    named = isinstance(environment, str)
    recipe = recipe_for(environment if named else "corridor", overrides)
    environment = make_environment(recipe.env, recipe.language) if named else environment
    return RunnerWithRecipe(
        environment, Prompter(recipe.agent, environment.rules, embed), recipe.rollout, recipe=recipe
    )


def play(runner, policy, episodes=3, count=1, **task):
    return runner.play([Assignment([Task(n, **task)] * episodes, n, n, n) for n in range(count)], policy)


def embed_letters(texts):
    """Texts are near when they use the same letters."""
    counts = np.array([[text.lower().count(letter) for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts])
    return (counts / np.maximum(np.linalg.norm(counts, axis=1, keepdims=True), 1e-9)).astype(np.float32)
