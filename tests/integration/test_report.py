"""What a report claims, what it leaves out, and what it refuses."""

import json
import re
import runpy
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from report_runs import make_run, summary, transcript

from mage.cli.summaries import show_results
from mage.core.errors import InputError
from mage.report.charts import episode_chart, overlaid_episode_chart, population_chart
from mage.report.folders import report
from mage.report.run import ReportedRun
from mage.report.sampling import MAX_TRANSCRIPTS, averaged, evenly
from mage.runs.folder import METRICS, REPORT, TRANSCRIPTS, RunFolder

EVOLVING = {"population.evolution.enabled": True}


def read(path, **options):
    return ReportedRun.read(make_run(path / "run", **options), "run")


def embedded(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text("utf-8"))[1])


# The ceilings are 0.2 and 0.3. The first episode scores 0.15, and so does the last with its memory wiped.
@pytest.mark.parametrize(
    ("options", "headline"),
    [
        ({"last": 0.23, "ci95": 0.02}, "The agent adapts"),
        ({"last": 0.23, "ci95": 0.04}, "Adaptation is not proven"),
        ({"last": 0.23, "ci95": None}, "No adaptation shown"),
        ({"last": 0.2 + 1e-12, "ci95": 0.0}, "Adaptation is not proven"),
        ({"last": 0.3 + 1e-12, "ci95": 0.0}, "The agent adapts"),
        ({"last": 0.31, "ci95": 0.02}, "The agent adapts"),
        ({"last": 0.31, "ci95": 0.0}, "Above the ceiling"),
        ({"last": 0.25, "settings": {"memory.mode": "none"}}, "Above the ceiling"),
        ({"last": 0.28, "swapped": 0.27}, "No adaptation shown"),
        ({"last": 0.28, "controls": False}, "Adaptation is not proven"),
        ({"last": 0.19, "swapped": 0.18}, "No adaptation shown"),
        ({"ceiling": None}, "The agent gains from its memory"),
        ({"ceiling": None, "swapped": 0.27}, "No adaptation shown"),
        ({"ceiling": None, "controls": False}, "Adaptation is not proven"),
        ({"ceiling": None, "controls": False, "settings": {"protocol.stop_at_win": True}}, "No adaptation shown"),
        ({"ceiling": None, "settings": {"memory.mode": "none"}}, "No memory"),
        ({"episodes": 1}, "Only one episode"),
        ({"scored": False}, "Not scored yet"),
    ],
)
def test_the_verdict_claims_no_more_than_the_intervals_allow(tmp_path, options, headline):
    assert read(tmp_path, updates=1, **options).verdict["headline"] == headline


def test_an_untrained_row_of_a_comparison_has_a_page(tmp_path):
    folder = make_run(tmp_path / "run", updates=0, scored=False)
    folder.write_results({"after": summary(0.1, 0.1, 0.02), "last_rewards": []})
    assert "No adaptation shown" in report([folder.path], None).read_text("utf-8")
    assert "+0.100" in report([folder.path, make_run(tmp_path / "b").path], tmp_path / "both.html").read_text("utf-8")


def test_a_released_run_is_judged_afresh(tmp_path):
    page = report([Path(__file__).parents[1] / "fixtures/run-v1"], tmp_path / "page.html").read_text("utf-8")
    assert "Too few samples" in page and "An earlier release scored this run" in page


def test_the_terminal_shows_the_stored_verdict_and_findings(tiny_run, capsys):
    finding = {"cause": "cut-off", "message": "Reflections are cut off.", "fix": "Raise the cap."}
    results = RunFolder(tiny_run).results() | {"diagnosis": [finding]}
    show_results(results, tiny_run)
    printed = capsys.readouterr().out
    pair = results["reflections"][0]
    for text in (results["verdict"]["reason"], *finding.values(), "before RL (0 is", " ".join(pair["before"].split())):
        assert text in printed
    assert results["verdict"]["reason"] in (tiny_run / REPORT).read_text("utf-8")


def test_the_episode_chart_holds_the_scores_controls_and_ceilings(tmp_path):
    chart = episode_chart(read(tmp_path))
    assert {line.label: line.points[-1][1] for line in chart.lines} == pytest.approx(
        {"Trained": 0.28, "Memory wiped": 0.15, "Memory swapped": 0.1, "Before RL": -0.1}
    )
    assert chart.lines[0].ci95 == [0.02] * 3
    assert [level.value for level in chart.levels] == [0.2, 0.3, 0.32]


def test_a_start_far_below_the_ceilings_is_named_and_not_drawn(tmp_path):
    before = episode_chart(read(tmp_path, controls=False)).lines[-1]
    assert (before.label, before.points) == ("Before RL: −0.100, below the chart", [])


def test_ceilings_are_drawn_only_where_they_hold(tmp_path):
    plain = read(tmp_path / "a")
    replayed = read(tmp_path / "b", settings={"protocol.replay_deal": True})
    assert not episode_chart(replayed).levels
    assert not overlaid_episode_chart([plain, replayed]).levels
    assert len(overlaid_episode_chart([plain, plain]).levels) == 3


def test_the_pool_starts_at_its_mix_and_its_shares_add_up(tmp_path):
    lines = population_chart(read(tmp_path, updates=40, settings=EVOLVING)).lines
    assert {line.label: line.points[0][1] for line in lines[:3]} == pytest.approx(
        {"conservative": 0.3, "aggressive": 0.5, "equilibrium": 0.2}
    )
    assert [sum(line.points[n][1] for line in lines) for n in range(5)] == pytest.approx([1] * 5)


def test_thinning():
    assert evenly(range(10), 4) == [0, 3, 6, 9]
    assert averaged([(1, 0), (2, 2), (3, 3), (4, 6), (5, 0)], 2) == [(1.5, 1), (4, 3)]
    assert averaged([]) == []


def test_a_run_ten_times_the_demo_is_sampled_evenly(tmp_path):
    [data] = embedded(page := report([make_run(tmp_path / "run", 3000, settings=EVOLVING).path], None))
    updates = sorted(row["update"] for row in data["rows"])
    assert (len(updates), data["total"], updates[-1]) == (MAX_TRANSCRIPTS, 6000, 3000)
    assert max(after - before for before, after in pairwise([0, *updates])) <= 4
    assert page.stat().st_size < 4_000_000


def test_long_text_that_grows_when_escaped_stays_within_the_budget(tmp_path):
    rows = [transcript(update, 0, "aggressive", reflection="<因" * 5000) for update in range(1, 101)]
    rows.append(transcript(101, 0, "aggressive", observation="x" * 2_000_000))
    runs = [make_run(tmp_path / name, transcripts=rows, episodes=50).path for name in "ab"]
    page = report(runs, tmp_path / "both.html")
    assert page.stat().st_size < 4_000_000
    for data in embedded(page):
        updates = [row["update"] for row in data["rows"]]
        assert len(updates) == 11 and min(updates) < 20 and 80 < max(updates) <= 100


def test_a_half_written_row_is_left_out(tmp_path):
    folder = make_run(tmp_path / "run", updates=3, scored=False)
    for name in (METRICS, TRANSCRIPTS):
        with (folder.path / name).open("a") as file:
            file.write('{"update": 4, "rew')
    page = report([folder.path], None)
    assert page == folder.path / REPORT
    assert len(embedded(page)[0]["rows"]) == 6


def test_the_same_run_gives_the_same_page_whatever_matplotlib_is_set_to(tmp_path):
    import matplotlib

    run = make_run(tmp_path / "run").path
    first = report([run], None).read_bytes()
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert report([run, run], None).read_bytes() == first
        assert matplotlib.rcParams["axes.facecolor"] == "black"


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        (TRANSCRIPTS, "oops", "transcripts.jsonl, line 3: not valid JSON"),
        (TRANSCRIPTS, "[1]", "transcripts.jsonl, line 3: not a transcript"),
        (METRICS, "oops", "metrics.jsonl, line 2: not valid JSON"),
        (METRICS, '{"loss": 1}', "metrics.jsonl or results.json in"),
    ],
)
def test_a_damaged_log_is_named(tmp_path, name, line, message):
    folder = make_run(tmp_path / "run", updates=1)
    with (folder.path / name).open("a") as file:
        file.write(f"{line}\n")
    with pytest.raises(InputError, match=message):
        report([folder.path], None)


def test_bad_paths_are_refused(tmp_path):
    runs = [make_run(tmp_path / f"run-{n:02}", updates=0, scored=False).path for n in range(13)]
    for given, out, message in [
        ([tmp_path], None, "Did you mean .*run-00"),
        ([tmp_path / "absent"], None, "not a run folder"),
        ([runs[0] / "checkpoints/update-000000"], None, "is a checkpoint"),
        (runs[:1], tmp_path, "not a page"),
        (runs[:1], runs[0] / "config.yaml", "not a page"),
        (runs, tmp_path / "all.html", "1 to 12 runs"),
    ]:
        with pytest.raises(InputError, match=message):
            report(given, out)


def test_the_plot_for_the_readme_has_a_legend_on_white(tmp_path, monkeypatch):
    out = tmp_path / "plot.svg"
    monkeypatch.setattr(sys, "argv", ["plot_run.py", str(make_run(tmp_path / "run").path), str(out)])
    runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/plot_run.py"), run_name="__main__")
    for expected in ("fill: #ffffff", "Memory swapped", "Best without memory"):
        assert expected in out.read_text("utf-8")


def test_latest_names_the_newest_run(tmp_path, monkeypatch, tiny_run, command):
    monkeypatch.chdir(tmp_path)
    assert "no checkpoint under" in command("report", "latest").err
    run = shutil.copytree(tiny_run, tmp_path / "runs" / "first", ignore=shutil.ignore_patterns(REPORT))
    assert command("report", "latest").status == 0
    assert (run / REPORT).is_file()
