"""Training from logs: what hindsight finds in one, what foresight measures, and the run from end to end."""

import json
import re
import runpy
from pathlib import Path
from random import Random

import pytest
import torch
from support import load, tiny_model_folder
from transformers import AutoModelForCausalLM

import mage
from mage.agent.memory import Memory
from mage.agent.policy import Reply, Request
from mage.algorithms.logged_hindsight import logged_notes
from mage.config.loading import load_recipe
from mage.core.errors import InputError
from mage.evaluation.suite import Suite
from mage.launch.assembly import open_runner
from mage.launch.scoring.agents import results
from mage.rollout.logs.foresight import foresight_prompt
from mage.rollout.schedule import fixed_set
from mage.rollout.scripted import Script
from mage.runs.folder import METRICS, RunFolder

EXAMPLES = Path(__file__).parents[2] / "examples"
TASKS = runpy.run_path(str(EXAMPLES / "open_tasks.py"))
write_log = runpy.run_path(str(EXAMPLES / "random_log.py"))["write_log"]
FLOWERS = set(TASKS["Florist"].flowers.split())
SMALL = {
    "training.updates": 2,
    "training.groups": 2,
    "training.checkpoint_every": 1,
    "training.mixed_precision": "fp32",
    "memory.reflection_max_len": 12,
    "guard.samples": 2,
    "eval.samples": 3,
}


def random_log(folder, task, users, rewards=True, episodes=3):
    write_log(f"{EXAMPLES}/open_tasks.py:{task}", {"episodes": episodes}, path := folder / "log.jsonl", users, rewards)
    return path


def saved(folder, rows):
    (path := folder / "log.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def chat(user, *texts, system="Help."):
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return {"user": user, "messages": [{"role": "system", "content": system}, *turns]}


def test_check_env_reads_a_log_and_names_a_bad_row(tmp_path):
    path = random_log(tmp_path, "Florist", 40)
    assert mage.check_env(path) == []
    path.write_text(path.read_text() + "{}\n")
    with pytest.raises(InputError, match="line 121"):
        mage.check_env(path)


def targets(path, episodes=3, users=12, most_words=30):
    """Each of hindsight's notes, with the conversation that it is on."""
    with open_runner(load_recipe(path, {"episodes": episodes})) as runner:
        tasks = fixed_set(runner.environment, "train", [], [0], users, episodes)
        played = runner.play(tasks, Script(runner.prompter, str))
        written = {id(call): each.transcript for meta in played for each in meta.episodes for call in each.reflections}
        notes = (logged_notes(runner.log, meta, lambda text: len(text.split()) <= most_words, "en") for meta in played)
        found = [(written[id(call)], text) for own in notes for call, text in own]
    assert len(found) == len(written) > 0
    return found


def praised(conversation):
    wordings = TASKS["words"](mage.Task(split="train"), TASKS["Florist"].praise)
    return next((x, each.format(x=x)) for x in FLOWERS for each in wordings if each.format(x=x) in conversation.last)


@pytest.fixture(scope="module")
def florist(tmp_path_factory):
    return random_log(tmp_path_factory.mktemp("florist"), "Florist", 500)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model_folder(tmp_path_factory.mktemp("model"))


def test_a_reply_that_paid_for_a_user_is_advised_on_their_other_conversations(florist):
    found = targets(florist)
    assert any(not conversation.reward for conversation, _ in found)
    for conversation, text in found:
        assert text == f"I should choose the {praised(conversation)[0]}."


def test_without_rewards_the_note_quotes_what_comes_back_and_no_small_talk(tmp_path):
    for conversation, text in targets(random_log(tmp_path, "Florist", 500, rewards=False)):
        assert praised(conversation)[1] in text
        assert len(FLOWERS & set(re.findall(r"\w+", text))) == 2
        assert not re.search(r"\d", text)


def test_a_word_that_no_other_user_says_is_kept_only_if_it_comes_back(tmp_path):
    log = random_log(tmp_path, "Parcel", 500)
    for conversation, text in targets(log, most_words=1):
        wordings = TASKS["words"](mage.Task(split="train"), TASKS["Parcel"].tracking)
        assert any(each.format(x=text.removesuffix(".")) in conversation.last for each in wordings)


def test_where_named_choices_pay_the_note_says_which_question_each_answers(tmp_path):
    tastes = {choice: taste for taste, choices in TASKS["Concierge"].tastes for choice in choices.split()}
    for conversation, text in targets(random_log(tmp_path, "Concierge", 120, episodes=12), episodes=12, users=2):
        named = [word for word in re.findall(r"\w+", conversation.last) if word in tastes]
        assert text == " ".join(f"For {tastes[choice]}, choose the {choice}." for choice in named)


def test_a_user_keeps_their_split_as_the_log_grows_and_only_training_users_are_counted(tmp_path):
    def opened(users):
        rows = [chat(user, "Hi.", "Hello.", f"Call me n{user}.", system=f"For {user}.") for user in users] * 3
        with open_runner(load_recipe(saved(tmp_path, [*rows, chat("once", "Hi.")]))) as runner:
            return runner.log, [set(runner.log.items(split)) for split in ("train", "validation", "test")]

    (_, few), (log, many) = opened(range(40)), opened(range(80, -1, -1))
    assert all(earlier < later for earlier, later in zip(few, many, strict=True))
    assert sum(map(len, many)) == len(set.union(*many)) == 81
    assert {user for user in log.items(None) if log.habits.is_lasting(f"n{user}")} == many[0]
    assert "For" not in log.rules


def test_foresight_is_the_gain_in_the_personal_words_log_probability(florist, model):
    reader, ordinary = load(model), AutoModelForCausalLM.from_pretrained(model)
    with open_runner(load_recipe(florist, {"model.name": model})) as runner:
        conversation = next(each for own in runner.log.histories.values() for each in own if not each.reward)
        prompts = [
            foresight_prompt(runner.prompter, runner.log.habits, Memory(reflections=(note,)), conversation)
            for note in ("Roses.", "Something else entirely.")
        ]
    text, spans, blank = prompts[0].foreseen
    counted = [word for start, end in spans if (word := text[start:end]).isalpha()]  # a number may recur by chance
    assert counted == [word for word in re.findall(r"\w+", conversation.last) if word in FLOWERS]
    encoded = reader.chat.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    counts = torch.tensor([any(a < end and start < b for a, b in spans) for start, end in encoded["offset_mapping"]])

    def plain(prompt):
        lead, ids = reader.chat.encode(prompt._replace(foreseen=None)).ids, encoded["input_ids"]
        logits = ordinary(torch.tensor([[*lead, *ids]])).logits[0, len(lead) - 1 : -1]
        return logits.log_softmax(-1)[range(len(ids)), ids][counts].sum().item()

    expected = [plain(prompt) - plain(prompt._replace(user=blank)) for prompt in prompts]
    replies = reader.answer([Request(prompt, 0) for prompt in prompts])
    assert [reply.foresight for reply in replies] == pytest.approx(expected, abs=1e-3)
    assert abs(expected[0] - expected[1]) > 0.01


class Copier:
    """Its note is the user's last message, and it foresees the words that its notes hold."""

    def answer(self, requests):
        return [Reply(r.transcript.last, foresight=self.gain(r.prompt) if r.prompt.foreseen else 0.0) for r in requests]

    @staticmethod
    def gain(prompt):
        return float(sum(prompt.foreseen.text[start:end] in prompt.user for start, end in prompt.foreseen.spans))


@pytest.mark.parametrize(("users_differ", "answer"), [(True, "yes"), (False, "no")])
def test_the_verdict_is_yes_only_if_a_users_own_past_foresees_them(tmp_path, users_differ, answer):
    rng = Random(0)
    rows = [
        chat(user, "Hi.", "Hello.", f"I take d{user if users_differ else rng.randrange(400):03}.")
        for user in range(200)
        for _ in range(2 + user % 4)
    ]
    recipe = load_recipe(saved(tmp_path, rows))
    with open_runner(recipe) as runner:
        suite = Suite(runner, recipe.eval)
        scored = suite.evaluate(Copier(), suite.controls)
    verdict = results(recipe, scored)["verdict"]
    assert {len(meta.episodes) for meta in scored.played} == {2, 3}
    assert verdict["answer"] == answer
    assert "over another user's notes" in verdict["reason"]
    assert any("cannot show" in note for note in verdict["notes"])


def test_a_log_trains_resumes_exactly_and_then_writes_for_a_live_player(florist, model, tmp_path, command):
    settings = SMALL | {"model.name": model}
    arguments = [f"{key}={value}" for key, value in settings.items()]
    done = command("train", florist, *arguments, "--out", whole := tmp_path / "whole")
    assert done.status == 0, done.err
    assert "Each reward here is foresight" in done.out
    assert all(row["targets"] for row in RunFolder(whole).rows(METRICS))

    resumed = mage.train(florist, settings, out=tmp_path / "resumed", callback=lambda _: True)
    mage.train(florist, settings, out=resumed, resume=True)
    first, last, again = (
        (RunFolder(run).checkpoint(update).path / "weights.safetensors").read_bytes()
        for run, update in ((whole, 0), (whole, 2), (resumed, 2))
    )
    assert first != last == again

    live = mage.evaluate(
        f"{EXAMPLES}/open_tasks.py:Florist", {"eval.samples": 2, "eval.controls": False}, checkpoint=whole
    )
    assert live["samples"] == 2
    assert command("export", whole, tmp_path / "writer").status == 0
    writer = mage.Agent.load(tmp_path / "writer", writer_only=True)
    writer.record("Which do you offer?", "roses")
    assert writer.end_episode("I do love tulips.") is not None


@pytest.mark.parametrize(
    ("overrides", "problem"),
    [
        ({"player.model": "any", "player.base_url": "http://127.0.0.1:9/v1"}, "a served model does not give"),
        ({"model.name": "starter"}, "Name a pretrained"),
        ({"warm_start.steps": 1}, "no demonstrations"),
        ({"memory.mode": "history"}, "trains only a writer"),
    ],
)
def test_what_cannot_learn_from_a_log_is_refused(florist, tmp_path, overrides, problem):
    with pytest.raises(InputError, match=problem):
        mage.train(florist, overrides, out=tmp_path / "run")


def test_a_log_with_too_few_users_says_how_many_it_needs(tmp_path):
    with pytest.raises(InputError, match="too few users with two or more conversations"):
        mage.train(saved(tmp_path, [chat(1, "Hi.")] * 2), out=tmp_path / "run")
