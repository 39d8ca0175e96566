import runpy
from pathlib import Path


def test_a_program_for_the_released_api_runs_unchanged(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).with_name("released_program.py")), run_name="__main__")
    assert capsys.readouterr().out == "The program ran to its end.\n"
