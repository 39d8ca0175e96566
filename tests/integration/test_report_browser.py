"""The report in headless Chromium."""

import re
import shutil

import pytest
from report_runs import REFLECTION, make_run, results, transcript

from mage.report.folders import report
from mage.runs.folder import METRICS, RunFolder

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><!--<script> {{ 7 * 7 }} $\\frac$ &amp;"


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield chromium
        chromium.close()


@pytest.fixture(scope="module")
def full_report(tmp_path_factory):
    settings = {"population.evolution.enabled": True}
    return report([make_run(tmp_path_factory.mktemp("runs") / "full", 120, settings=settings).path], None)


@pytest.fixture
def visit(browser):
    """Opens a page, and in the end checks that it logged nothing and asked for nothing but itself."""
    context, problems, opened = browser.new_context(offline=True), [], []
    page = context.new_page()
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url in opened or problems.append(request.url))

    def visit(path):
        opened.append(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert problems == []


def shown(page):
    return page.locator("#count").inner_text().removesuffix(" meta-episodes match.")


def fits_the_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("width", [1280, 360])
def test_the_verdict_comes_first_and_every_chart_draws(visit, full_report, width):
    page = visit(full_report)
    page.set_viewport_size({"width": width, "height": 720})
    assert page.locator(".verdict").inner_text() == "The agent adapts"
    assert page.locator(".adaptation b").inner_text() == "0.800 ±0.200"
    assert page.locator(".evidence").bounding_box()["y"] < 400
    assert page.locator("figure").count() == 10
    for chart in page.locator("figure svg").all():
        assert chart.locator("path[style*='#2563eb']").first.bounding_box()["width"] > 150
    assert "rolled back" in page.locator(".guard").inner_text()
    assert page.locator(".strategy .bar").all_inner_texts() == ["bet 100%", "bet 50%", "pass 67%"]
    assert page.locator(".population tr").count() == 1 + 12
    assert fits_the_window(page)


def test_filters(visit, full_report):
    page = visit(full_report)
    assert (shown(page), page.locator("article").count()) == ("240 of 240", 5)
    page.click("#more")
    assert page.locator("article").count() == 10
    page.select_option("[name=category]", "aggressive")
    assert shown(page) == "80 of 240"
    page.select_option("[name=outcome]", "loss")
    assert shown(page) == "40 of 240"
    page.fill("[name=from]", "9")
    page.fill("[name=to]", "12")
    assert page.locator("h3 .note").all_inner_texts() == [f"update {n} · moving first" for n in (12, 9)]
    assert page.locator("#more").is_hidden()
    episode = page.locator(".episode").first
    assert episode.locator(".text").all_inner_texts() == ["bet", REFLECTION]
    assert episode.locator(".advantage").all_inner_texts() == ["+0.25", "−0.5"]
    page.fill("[name=text]", "NERVE")
    assert shown(page) == "2 of 240"
    page.fill("[name=text]", "bluff")
    page.press("[name=text]", "Enter")
    assert (shown(page), page.locator("article").count()) == ("0 of 240", 0)


def test_markup_shows_as_text(visit, tmp_path):
    rows = [transcript(1, 0, MARKUP, reflection=MARKUP, observation=MARKUP)]
    run = make_run(tmp_path / "<img src=x>", transcripts=rows, opponents=(MARKUP, "<img src=x>"))
    page = visit(report([run.path], None))
    assert page.locator(".reflection .text").first.inner_text() == MARKUP
    assert page.locator(".seen").first.inner_text() == MARKUP
    assert page.locator(".opponents .key").last.inner_text() == "<img src=x>"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.title() == "<img src=x> · MAGE"


def test_the_policy_admits_no_other_script(browser, full_report, tmp_path):
    edited = tmp_path / "edited.html"
    script = "<script>document.title = 'ran'</script>"
    edited.write_text(full_report.read_text("utf-8").replace("</body>", f"{script}</body>"), "utf-8")
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(edited.as_uri())
        assert (page.title(), shown(page)) == ("full · MAGE", "240 of 240")


def test_fifty_chinese_episodes_with_boards_and_no_opponent(visit, tmp_path):
    board, reflection = "#####\n#@ $#\n#####", "因为箱子卡在角落，我应该先向左推。"
    rows = [transcript(1, 0, None, reflection=reflection, observation=board, episodes=50)]
    run = make_run(tmp_path / "推箱子", transcripts=rows, episodes=50, ceiling=None, opponents=["all"])
    page = visit(report([run.path], None))
    page.set_viewport_size({"width": 360, "height": 720})
    assert page.locator(".board").all_inner_texts() == [board] * 50
    page.fill("[name=text]", "角落")
    assert page.locator(".reflection .text").last.inner_text() == reflection
    assert page.locator(".ceiling, .adaptation, .strategy, .population").count() == 0
    assert fits_the_window(page)


@pytest.mark.parametrize(("updates", "charts"), [(0, 0), (1, 7)])
def test_a_run_that_has_just_begun(visit, tmp_path, updates, charts):
    page = visit(report([make_run(tmp_path / "run", updates, scored=False).path], None))
    assert page.locator(".verdict").inner_text() == "Not scored yet"
    assert page.locator("figure svg").count() == charts
    assert shown(page) == f"{2 * updates} of {2 * updates}"


def test_runs_overlay(visit, tmp_path):
    runs = [
        make_run(tmp_path / "a/seed-0"),
        make_run(tmp_path / "b/seed-0", 10, last=0.15, episodes=5),
        make_run(tmp_path / "c", 0, scored=False),
    ]
    page = visit(report([run.path for run in runs], tmp_path / "all.html"))
    verdicts = page.locator(".comparison .verdict").all_inner_texts()
    assert verdicts == ["The agent adapts", "No adaptation shown", "Not scored yet"]
    assert "different test sets" in page.locator(".comparison").inner_text()
    for colour in ("#2563eb", "#ea580c"):
        assert page.locator(".training svg").first.locator(f"path[clip-path][style*='{colour}']").count() == 1
    page.select_option("[name=run]", "b/seed-0")
    assert shown(page) == "20 of 60"
    page.locator(".run summary").first.click()
    assert page.locator(".run .evidence").first.is_visible()


def test_a_curve_gives_its_values_to_the_pointer_and_the_keyboard(visit, full_report):
    rewards = {row["update"]: row["reward"] for row in RunFolder(full_report.parent).rows(METRICS)}
    page = visit(full_report)
    plot = page.locator(".training .plot").first

    def reading():
        heading, *_, value = plot.locator(".readout p").all_inner_texts()
        update = int(heading.split()[-1])
        assert float(value.split()[-1].replace("−", "-")) == pytest.approx(rewards[update], abs=5.1e-4)
        return update

    plot.scroll_into_view_if_needed()
    curve = plot.locator("path[style*='stroke-opacity: 0.25']").evaluate(
        "path => path.getBoundingClientRect().toJSON()"
    )
    page.mouse.move(curve["x"] + curve["width"] * 39 / 119, curve["y"] + 20)
    assert reading() == 40
    page.mouse.move(0, 0)
    assert plot.locator(".readout").is_hidden()
    plot.focus()
    for key, update in [("End", 120), ("ArrowLeft", 119), ("Home", 1)]:
        page.keyboard.press(key)
        assert reading() == update


def test_back_restores_filters_that_match_the_list(visit, full_report, tmp_path):
    (tmp_path / "away.html").write_text("<link rel=icon href=data:,>Away")
    page = visit(full_report)
    page.select_option("[name=category]", "aggressive")
    page.fill("[name=to]", "12")
    visit(tmp_path / "away.html").go_back()
    assert (page.input_value("[name=category]"), page.input_value("[name=to]")) == ("aggressive", "12")
    assert shown(page) == "8 of 240"


def test_a_comparison_says_what_differs_and_hides_nothing_on_a_phone(visit, tmp_path):
    names = [f"{'a-long-name-' * 8}{end}" for end in ("one", "two")]
    runs = [make_run(tmp_path / name, 3, settings={"credit.traj_gamma": n / 2}) for n, name in enumerate(names)]
    page = visit(report([run.path for run in runs], tmp_path / "all.html"))
    assert page.locator(".comparison th .key").all_inner_texts() == names
    assert page.locator(".settings tr:not(.headings) > *").all_inner_texts() == ["credit.traj_gamma", "0.0", "0.5"]
    assert "memory of another task" in page.locator(".comparison").inner_text()
    page.locator(".run summary").first.click()
    for width in (360, 768, 900):
        page.set_viewport_size({"width": width, "height": 720})
        assert page.locator("[data-label='Last episode']").all_inner_texts() == ["+0.280 ±0.020"] * 2
        overflows = "boxes => boxes.some(box => box.scrollWidth > box.clientWidth)"
        assert not page.locator(".scroll:has(.stacks)").evaluate_all(overflows), width
        assert fits_the_window(page)


def test_a_dark_theme_gets_a_dark_page_with_light_charts(visit, full_report):
    page = visit(full_report)

    def brightness(selector, style):
        colour = page.locator(selector).first.evaluate(f"node => getComputedStyle(node).{style}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

    grounds = [(selector, "backgroundColor") for selector in ("body", ".card", "input", ".reflection")]
    inks = [("h1", "color"), (".seen", "color"), ("svg text", "fill"), ("path[style*='#334155']", "stroke")]
    assert min(brightness(*each) for each in grounds) > 200 and max(brightness(*each) for each in inks) < 120
    page.emulate_media(color_scheme="dark")
    assert max(brightness(*each) for each in grounds) < 60 and min(brightness(*each) for each in inks) > 150


def test_terms_findings_both_writers_and_rewards_of_any_size(visit, tmp_path):
    row = transcript(1, 0, "aggressive", episodes=1)
    episode = row["episodes"][0]
    row["episodes"] = [episode | {"reward": reward} for reward in (0.00004, -4_000_000)]
    run = make_run(tmp_path / "run", 1, scored=False, transcripts=[row])
    pair = {"category": "all", "episode": episode, "before": MARKUP, "after": "Jack, bet, fold"}
    finding = {"cause": "cut-off", "message": MARKUP, "fix": "Raise the cap."}
    run.write_results(results(1, last=0.00004, ci95=0.000002) | {"reflections": [pair], "diagnosis": [finding]})
    page = visit(report([run.path], None))
    assert page.locator("h4 .tag").all_inner_texts() == ["win +0.00004", "win −4,000,000"]
    assert page.locator(".own td").first.inner_text() == "+0.0000400 ±0.0000020"
    assert page.locator(".written p").all_inner_texts() == [MARKUP, "Jack, bet, fold"]
    assert all(text in page.locator(".diagnosis").inner_text() for text in finding.values())
    assert "memory of another task" in page.locator(".evidence tbody", has_text="Memory swapped").inner_text()
