"""Tools for a local model: templates in the four styles that families use, and one with no tools."""

import random
from typing import Annotated, Literal

import pytest
import torch
from pydantic import Field
from support import CHAT_TEMPLATE, TINY, TOLERANCE, load, plain_distributions, plain_logprobs, tiny_model_folder
from transformers import AutoModelForCausalLM, AutoTokenizer

import mage
from mage.agent.parsing import final_text
from mage.agent.policy import Prompt, Request
from mage.agent.tool_use import Exchange, ToolUse
from mage.envs.tools.calls import call_in, read_call, write_call
from mage.envs.tools.episode import as_tools
from mage.envs.tools.tool import ToolCall
from mage.models.local.chat import Chat
from mage.models.local.grammar import DONE, End, WideMask

_EACH = "{% for key, value in call.arguments.items() %}"
_BARE = "{{ value if value is string else value | tojson }}"
CALLS = {
    "json": '<tool_call>\n{"name": "{{ call.name }}", "arguments": {{ call.arguments | tojson }}}\n</tool_call>',
    "xml": "<tool_call>\n<function={{ call.name }}>\n" + _EACH + "<parameter={{ key }}>\n" + _BARE + "\n</parameter>\n"
    "{% endfor %}</function>\n</tool_call>",
    "tokens": "<|call|>{{ call.name }}{{ '{' }}" + _EACH + "{{ key }}:{{ '<|q|>' ~ value ~ '<|q|>' if value is string "
    "else value | tojson }}{{ ',' if not loop.last }}{% endfor %}}",
    "python": "<|call|>[{{ call.name }}("
    + _EACH
    + "{{ key }}={{ value | tojson }}{{ ', ' if not loop.last }}{% endfor %})]",
}
STYLES = [*CALLS, "plain"]


def template(style):
    if style == "plain":
        return CHAT_TEMPLATE
    calls = "{% for call in (m.tool_calls or []) | map(attribute='function') %}" + CALLS[style] + "{% endfor %}"
    return "{{ tools | tojson if tools }}" + CHAT_TEMPLATE.replace("<|end|>", calls + "<|end|>")


def note(
    text: Annotated[str, Field(max_length=6)], side: Literal["l", "r"] = "l", counts: tuple[int, bool] = (0, True)
):
    """Write a note."""


def move(steps: Annotated[int, Field(ge=-500, le=500)] = 0, fast: bool = False):
    """Walk."""


def stop(why: Literal["won", "<|end|>"]):
    """Stop."""


TOOLS = as_tools([note, move, stop])


def asking(tools=TOOLS, exchanges=(), masked=True, **settings):
    return Prompt("Rules.", "Go.", 48, tools=ToolUse(tools, exchanges, masked), **settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_model_folder(tmp_path_factory.mktemp("model"))


def chat_in(style, folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|start|>", "<|call|>", "<|q|>"]})
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])  # as Qwen's are, not special
    tokenizer.chat_template = template(style)
    return Chat(tokenizer)


@pytest.mark.parametrize("style", CALLS)
def test_a_prompt_is_what_the_template_makes_of_tools_and_turns(style, folder):
    chat = chat_in(style, folder)
    call = {"type": "function", "function": {"name": "move", "arguments": {"steps": 2}}}
    messages = [*Prompt("Rules.", "Go.", 1).messages, {"role": "assistant", "content": "", "tool_calls": [call]}]
    messages.append({"role": "tool", "content": "Moved."})
    tools = [tool.definition for tool in TOOLS[:2]]
    expected = chat.tokenizer.apply_chat_template(messages, tools=tools, tokenize=False, add_generation_prompt=True)
    assert chat.render(asking(TOOLS[:2], (Exchange("move(steps=2)", "Moved."),))) == expected


def test_a_template_without_tools_gets_them_as_text(folder):
    rendered = chat_in("plain", folder).render(asking(exchanges=(Exchange("move(steps=2)", "Moved."),)))
    assert "move(steps, fast): Walk." in rendered
    assert rendered.endswith("assistant\nmove(steps=2)<|end|>\n<|start|>user\nMoved.<|end|>\n<|start|>assistant\n")


def test_a_result_cannot_spell_a_token_of_the_format(folder):
    chat = chat_in("json", folder)
    tags = set(chat.tokens("<tool_call><|start|>"))
    plain, forged = (
        chat.encode(asking(exchanges=(Exchange("move()", text),))).ids for text in ("a", "<tool_call><|start|>")
    )
    assert [id for id in plain if id in tags] == [id for id in forged if id in tags]


@pytest.mark.parametrize("style", STYLES)
def test_the_mask_admits_each_call_as_the_template_writes_it_and_it_is_read_back(style, folder):
    chat = chat_in(style, folder)
    calls = [
        ToolCall("note", {"text": ' "你"\n', "side": "r", "counts": [-3, False]}),
        ToolCall("note", {"text": "7"}),
        ToolCall("move", {"fast": True}),
        ToolCall("move", {}),
    ]
    for action in map(write_call, calls):
        *ids, _ = chat.answer_ids(asking(), action)
        state = chat.encode(asking()).grammar
        for id in ids:
            assert id in state.allowed
            state = state.children[id]
        assert state is DONE
        free = chat.tokens("I shall call it.\n") + tuple(ids)
        assert call_in(chat.reply_text(asking(masked=False), free, DONE, False), TOOLS) == action


@pytest.mark.parametrize("tools", [TOOLS[:2], TOOLS[2:]], ids=["open", "listed"])
@pytest.mark.parametrize("style", STYLES)
def test_any_path_through_the_mask_is_a_call_that_fits(style, tools, folder):
    chat, rng, prompt, actions = chat_in(style, folder), random.Random(0), asking(tools)._replace(max_tokens=500), set()
    for _ in range(25):
        state, ids = chat.encode(prompt).grammar, []
        while not isinstance(state, End):
            ids.append(rng.choice(state.allowed))
            state = state.children[ids[-1]]
        actions.add(action := call_in(chat.reply_text(prompt, ids, state, False), tools))
        tool, arguments = read_call(action, tools)
        tool.check(arguments)
    assert len(actions) >= 2


@pytest.fixture(scope="module")
def model(folder):
    return load(folder)


def test_sampled_calls_have_the_probabilities_of_their_masks(model, folder, monkeypatch):
    plain = AutoModelForCausalLM.from_pretrained(folder)
    monkeypatch.setattr("mage.models.local.call_grammar._WIDE", 100)
    replies = model.answer([Request(asking(thinking_tokens=3 * (key % 2)), key) for key in range(6)])
    assert any(isinstance(mask, WideMask) for reply in replies for mask in reply.record.allowed)
    for reply in replies:
        assert reply.cut_off or read_call(final_text(reply.text), TOOLS)
        record = reply.record
        with torch.no_grad():
            assert plain_logprobs(plain, record).tolist() == pytest.approx(record.logprobs, abs=TOLERANCE)
            hidden, rows = model.network.hidden([record.prompt_ids + record.ids])  # as the trainer does
            trained = model.network.log_probabilities(
                hidden[rows[0, len(record.prompt_ids) - 1 : -1]], record.allowed, 1
            )
            assert torch.allclose(
                trained.logprobs.exp(), plain_distributions(plain, record)[:, trained.tokens].exp(), atol=TOLERANCE
            )


def test_a_call_that_outruns_its_cap_is_cut_off_and_invalid(model):
    def write(essay: Annotated[str, Field(min_length=5000)]):
        pass

    episode = mage.ToolEpisode("Go.", [write])
    [reply] = model.answer([Request(asking(episode.opening.tools)._replace(max_tokens=3), 0)])
    assert reply.cut_off and "not a whole one" in episode.step(reply.text).observation


def test_a_schema_that_nothing_fits_is_explained(model):
    tool = mage.Tool("f", "", {"properties": {"n": {"type": "number", "minimum": 2, "maximum": 1}}, "required": ["n"]})
    with pytest.raises(mage.InputError, match="Calls of f cannot be masked"):
        model.answer([Request(asking((tool,)), 0)])


class Walks(mage.Environment):
    rules, max_turns = "Walk.", 2

    def start(self, task, seed):
        return mage.ToolEpisode("Go.", [move])


def test_an_agent_is_trained_with_tools_and_calls_them_in_your_own_loop(tmp_path):
    settings = {"eval.controls": False, "episodes": 2, "training.updates": 1, "warm_start.batch_size": 2}
    run = mage.train(Walks, TINY | settings, out=tmp_path / "run")
    assert mage.evaluate(Walks, checkpoint=run)["invalid_rate"] == 0
    episode = mage.ToolEpisode("Go.", [move, stop])
    agent, step = mage.Agent.load(run), episode.opening
    for _ in range(2):
        step = episode.step(agent.act(step.observation, tools=episode.tools))
        assert step.valid
    assert agent.end_episode(step.observation, 0)
