from pathlib import Path

import pytest

from mage import Ending, InputError, Opponent, Task
from mage.cli.init import FILES, init
from mage.config.loading import load_recipe
from mage.config.rollout import EnvSettings
from mage.envs.check.checker import check_environment
from mage.envs.registry import make_environment

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def haggle():
    return make_environment(load_recipe(EXAMPLES / "haggle.yaml").env)


def test_the_examples_are_what_init_writes(tmp_path):
    paths = init(tmp_path / "new" / "folder")
    assert [path.name for path in paths] == list(FILES)
    for path in paths:
        assert not (EXAMPLES / path.name).is_symlink()
        assert path.read_bytes() == (EXAMPLES / path.name).read_bytes()


def test_init_writes_nothing_if_a_file_is_in_the_way(tmp_path):
    mine = tmp_path / "haggle.yaml"
    mine.write_text("mine")
    with pytest.raises(InputError, match=r"haggle\.yaml already exists"):
        init(tmp_path)
    with pytest.raises(InputError, match="Cannot write"):
        init(mine)
    assert (list(tmp_path.iterdir()), mine.read_text()) == ([mine], "mine")


@pytest.mark.parametrize("recipe", FILES[1:])
def test_each_recipe_finds_the_environment_beside_it_and_that_passes_the_checker(tmp_path, recipe):
    init(tmp_path)
    settings = load_recipe(tmp_path / recipe).env
    assert settings.name == f"{tmp_path.resolve() / 'haggle.py'}:Haggle"
    assert check_environment(make_environment(settings)) == []


def test_knowing_the_customer_pays(haggle):
    takings = [
        [haggle.start(Task(opponent=customer), 0).step(price).reward for price in "2348"]
        for customer in haggle.opponents
    ]
    assert [sum(column) / 4 for column in zip(*takings, strict=True)] == [2, 2.25, 2, 2]
    assert sum(map(max, takings)) / 4 == 4.25


@pytest.mark.parametrize(
    ("answer", "reward", "ending"),
    [("accept", 4, Ending.WIN), ("refuse", 0, Ending.LOSS), ("", 0, Ending.LOSS)],
)
def test_a_model_can_be_the_customer(haggle, answer, reward, ending):
    episode = haggle.start(Task(opponent=Opponent("persona", scripted=False)), 0)
    offer = episode.step("4")
    assert (offer.for_opponent, offer.actions) == (True, ("accept", "refuse"))
    step = episode.step(answer)
    assert (step.reward, step.ending, step.for_opponent) == (reward, ending, False)


@pytest.mark.parametrize("page", ["README.md", "docs/your-environment.md"])
def test_the_tutorials_own_environment_passes_the_checker(tmp_path, page):
    tutorial = (EXAMPLES.parent / page).read_text(encoding="utf-8")
    (tmp_path / "doors.py").write_text(tutorial.split("```python\n")[1].split("```")[0])
    assert check_environment(make_environment(EnvSettings(name=f"{tmp_path / 'doors.py'}:Doors"))) == []
