"""The starter model's numbers."""

import pytest
import torch
from safetensors.torch import load_file

import mage
from mage.config.model import ModelSettings
from mage.launch.policies import load_stored
from mage.runs.checkpoint import WEIGHTS
from mage.runs.folder import RunFolder
from mage.runs.stored_agent import stored_agent
from mage.starter.model import new_starter

TINY = {
    "episodes": 2,
    "warm_start.steps": 2,
    "training.updates": 1,
    "training.groups": 2,
    "eval.samples": 2,
    "eval.controls": False,
}


@pytest.mark.parametrize("sentences", [0, 64])
def test_a_number_is_one_token_though_no_text_had_it(sentences):
    settings = ModelSettings(starter={"numbers": 300, "sentences": sentences})
    chat = new_starter(["Go.\nIt costs 7 coins."] * 8, settings).chat
    for number in (0, 7, 299, 300):
        ids = chat.tokens(text := f"Go.\nIt costs {number} coins. [{number}]")
        assert chat.text(ids) == text
        assert [chat.text([token]) for token in ids if chat.text([token]).strip().isdigit()] == [
            f" {number}",
            f"{number}",
        ]


def test_near_numbers_are_alike_and_each_is_most_like_itself():
    model = new_starter(["Go."], ModelSettings(starter={"numbers": 1000}))
    rows = [model.chat.tokens(str(number))[0] for number in range(1001)]
    for table in (model.network.causal_lm.get_input_embeddings(), model.network.head):
        apart = torch.cdist(table.weight[rows], table.weight[rows])
        assert apart.argmin(1).tolist() == list(range(1001))
        means = [apart.diagonal(gap).mean() for gap in (1, 10, 100, 700)]
        assert means == sorted(means)


def test_training_moves_every_table_but_not_its_numbers_even_after_a_resume(tmp_path):
    mage.train("number-guessing", TINY, out=tmp_path)
    mage.train("number-guessing", TINY | {"training.updates": 2}, out=tmp_path, resume=True)
    run = RunFolder(tmp_path)
    first, last = (load_file(run.checkpoint(update).path / WEIGHTS) for update in (0, 2))
    chat = load_stored(stored_agent(tmp_path)).model.chat
    rows = [chat.tokens(f"{space}{number}")[0] for space in ("", " ") for number in range(1001)]
    tables = [name for name, weight in first.items() if len(weight) > len(rows)]
    assert len(tables) == 2
    for name in tables:
        assert torch.equal(first[name][rows], last[name][rows])
        assert not torch.equal(first[name], last[name])
