"""The report, in a real browser."""

import ast
import itertools
import json
import math
import re

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

import tuner
from tests.analysis import experiments
from tests.dashboard.reader import (
    column,
    copied,
    dots,
    drag,
    heading,
    middle,
    open_report,
    plot,
    select,
    ticks,
    write_report,
)
from tuner.cli import main
from tuner.dashboard import report

CONSTANTS = {"tag": "1", "scale": 1.0, "note": None, "shape": (3,), "names": [f"name {n}" for n in range(80)]}
OPTIONS = [{"name": "adam"}, {"name": "adamw"}, {"name": "sgd", "momentum": tuner.uniform(0, 1)}]
ERROR = 'Traceback (most recent call last):\n  File "train.py", line 7, in step\nValueError: ' + "very long\n" * 5000


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """24 trials under ASHA. t00001 fails, t00002 diverges, and accuracy comes with every second result."""
    space = {"lr": tuner.loguniform(1e-5, 1e-1), "opt": tuner.choice(OPTIONS), "batch": tuner.choice([32, 132, 320])}
    scheduler = {"type": "asha", "max_t": 9, "grace_period": 3, "reduction_factor": 3}
    settings = {"metric": "loss", "mode": "min", "num_samples": 24, "search_alg": "random", "seed": 0}
    folder = tmp_path_factory.mktemp("search")
    with tuner.Study({**space, **CONSTANTS}, scheduler=scheduler, path=folder, **settings) as study:
        while trial := study.ask():
            for step in range(1, 10):
                loss = math.nan if trial.number == 2 else (math.log10(trial.config["lr"]) + 3) ** 2 + 1 / step
                metrics = {"loss": loss, **({} if step % 2 else {"accuracy": trial.number / 100 + step / 1000})}
                if trial.number == 1 and step == 2:
                    study.tell(trial, error=ERROR)
                if trial.is_finished() or study.report(trial, metrics, checkpoint=step) != "CONTINUE":
                    break
    return folder, tuner.load(folder)


def with_losses(folder, losses, **settings):
    settings = {"metric": "loss", "mode": "min", "search_alg": "random", "seed": 0, **settings}
    with tuner.Study({"x": tuner.uniform(0, 1)}, path=folder, **settings) as study:
        for loss in losses:
            study.tell(study.ask(), loss)
    return tuner.load(folder)


def test_the_answer_comes_first_and_is_copied_exactly(page, search):
    folder, analysis = search
    open_report(page, folder)
    answer, config = page.locator("#answer"), page.locator("#best-config")
    expect(answer).to_be_in_viewport()
    expect(answer).to_contain_text(f"{analysis.best_result['loss']:.6g}Trial {analysis.best_trial}, at iteration 9")
    expect(answer).to_contain_text(re.compile(r"may be tied.*24 trials: \d+ completed, \d+ stopped early, 1 diverged"))
    assert copied(page, answer.get_by_role("button", name="Copy")) == analysis.best_checkpoint.path
    assert repr(ast.literal_eval(copied(page, config.get_by_text("Copy as Python")))) == repr(analysis.best_config)
    printed = json.loads(CliRunner().invoke(main, ["best", str(folder), "--json"]).stdout)
    assert copied(page, config.get_by_text("Copy as JSON")) == json.dumps(printed["config"])
    expect(page.get_by_role("region", name="What to do next")).to_contain_text("rerun")
    expect(page.locator("header")).to_contain_text(str(folder))
    expect(page.locator("footer")).to_contain_text("It leaves out what trials printed")
    accuracy = dict(zip(column(page, "trial"), column(page, "result/accuracy"), strict=True))
    exported = analysis.results_df["accuracy"].dropna()
    assert {name: float(text) for name, text in accuracy.items() if text} == pytest.approx(exported.to_dict())


def test_trials_are_selected_in_the_words_that_the_page_uses(page, search):
    folder, analysis = search
    open_report(page, folder)

    def having(holds):
        found = {trial.trial_id for trial in analysis.trials if holds(trial, trial.config)}
        assert 0 < len(found) < 24
        return found

    adam, sgd = (having(lambda t, c, name=name: c["opt"]["name"] == name) for name in ("adam", "sgd"))
    early = having(lambda t, c: t.iteration == 3 and t.number != 2)
    expected = {
        "adam": adam,
        "ADAM": adam,
        "32": having(lambda t, c: c["batch"] == 32),
        "lr<0.001": having(lambda t, c: c["lr"] < 0.001),
        "lr >= 1e-3  batch != 32": having(lambda t, c: c["lr"] >= 0.001 and c["batch"] != 32),
        "lr=1e-4..0.01": having(lambda t, c: 1e-4 <= c["lr"] <= 0.01),
        "opt=sgd": sgd,
        "opt.name=sgd,adam": sgd | adam,
        "momentum>0": sgd,
        "failed": {"t00001"},
        "opt=sgd, adam, lr>0": sgd | adam,
        "lr=0.001..": having(lambda t, c: c["lr"] >= 0.001),
        "trial=22 note=null": {"t00022"},
        "reason=ValueError": {"t00001"},
        "failed diverged": {"t00001", "t00002"},
        "stopped early": early,
        "status=stopped early adam": early & adam,
        "t3 t00005": {"t00003", "t00005"},
        "rank=1": {analysis.best_trial.trial_id},
        f"lr={column(page, 'config/lr')[0]}": {analysis.best_trial.trial_id},
        "cut-off": early,
        "tag=1 constructor": set(),
    }
    assert {query: select(page, query) for query in expected} == expected
    for query, words in {
        "rl<1": '"rl" is not one',
        "!failed": "status!=failed",
        "opt=rms": "It has adam, adamw",
    }.items():
        select(page, query)
        expect(page.locator(".problem")).to_contain_text(words)
    select(page, "lr<1")
    for option in ("adam", "sgd"):
        page.get_by_role("group", name="opt/name").get_by_role("button", name=option, exact=True).click()
    expect(page.locator("#search")).to_have_value("lr<1 opt/name=adam,sgd")
    for name in ("progress", "config/lr", "pair"):
        expect(dots(page, name)).to_have_count(len(adam | sgd))
    page.reload()
    assert set(column(page, "trial")) == adam | sgd


def test_a_drag_along_an_axis_selects_and_every_mark_leads_to_its_trial(page, search):
    folder, analysis = search
    open_report(page, folder)
    strip = plot(page, "parallel").locator(".strip").first
    x = middle(strip)[0]
    drag(page, *((x, middle(strip.get_by_text(label, exact=True))[1]) for label in ("0.01", "0.0001")))
    low, high = map(float, re.fullmatch(r"lr=(.*)\.\.(.*)", page.input_value("#search")).groups())
    assert (low, high) == pytest.approx((1e-4, 0.01), rel=0.1)
    assert set(column(page, "trial")) == {t.trial_id for t in analysis.trials if low <= t.config["lr"] <= high}
    expect(plot(page, "parallel").locator(".band")).to_have_count(1)
    strip.click()
    expect(page.locator("#search")).to_have_value("")

    def opens(trial_id, point):
        page.mouse.click(*point)
        expect(page.locator("#trial-title")).to_have_text(trial_id)
        page.keyboard.press("Escape")
        expect(page.locator("dialog")).to_be_hidden()

    for name in ("progress", "config/batch"):
        opens(analysis.best_trial.trial_id, middle(dots(page, name).last))
    select(page, "t3")
    on_line = """path => {
        const at = path.getPointAtLength(0.3 * path.getTotalLength()).matrixTransform(path.getScreenCTM());
        return [at.x, at.y];
    }"""
    for name in ("curves", "parallel", "timeline"):
        opens("t00003", plot(page, name).locator("path.js-line").first.evaluate(on_line))
    select(page, "diverged")
    expect(plot(page, "config/lr")).to_contain_text("no value")
    opens("t00002", middle(dots(page, "config/lr")))
    page.get_by_role("region", name="Findings").get_by_role("button", name="t00001").click()
    error = page.locator("dialog pre.error")
    expect(error).to_contain_text(re.compile(r'File "train.py", line 7.*ValueError: very long.*error\.txt', re.DOTALL))
    expect(page.locator("dialog .story")).to_have_text("failed: ValueError: very long")
    expect(page.locator("dialog")).to_contain_text(re.compile('"note": None.*This report leaves it out', re.DOTALL))
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()


def test_any_metric_is_plotted_and_trials_are_compared_by_keyboard(page, search):
    open_report(page, search[0])
    page.get_by_label("Metric").select_option("accuracy")
    for against, title in (("iterations", "iteration"), ("time", "time, in"), ("compute", "compute of the trial")):
        page.get_by_label("Against").select_option(label=against)
        expect(plot(page, "curves")).to_contain_text(re.compile(f"{title}.*accuracy"))
    expect(dots(page, "curves")).to_have_count(23)
    heading(page, "trial").get_by_role("button").press("Enter")
    assert column(page, "trial")[:2] == ["t00000", "t00001"]
    for name in ("t00003", "t00000"):
        page.get_by_label(f"Pick {name}").press("Space")
    page.get_by_role("button", name="Compare 2 trials").press("Enter")
    differing = page.get_by_role("table", name="What differs in the config")
    expect(differing.get_by_role("row", name="lr")).to_have_text(
        f"lr{search[1].trials[3].config['lr']}{search[1].trials[0].config['lr']}", use_inner_text=False
    )
    expect(differing).not_to_contain_text("tag")
    expect(dots(page, "t00003 t00000 accuracy")).to_have_count(2)


def test_the_good_trials_are_seen_apart_and_an_axis_has_labels_at_any_zoom(page, tmp_path):
    with_losses(tmp_path, [0, 0.0100001, 0.0100004, 0.02, 0.5, 3, 900, 1e4, 1e300])
    open_report(page, tmp_path)
    assert column(page, "result/loss")[:3] == ["0", "0.0100001", "0.0100004"]

    def heights():
        return sorted((middle(dot)[1] for dot in dots(page, "progress").all()), reverse=True)

    assert heights()[0] - heights()[1] > 10 and heights()[3] - heights()[4] > 10 and len(ticks(page, "progress")) > 3
    page.get_by_label("Scale").select_option("linear")
    assert heights()[0] - heights()[7] < 1
    page.get_by_label("Scale").select_option("log")
    for _ in range(7):  # each zoom is on the two that are nearly equal
        box = plot(page, "progress").locator(".nsewdrag").bounding_box()
        pair = [y for x, y in map(middle, dots(page, "progress").all()) if 0.1 < (x - box["x"]) / box["width"] < 0.33]
        x = box["x"] + box["width"] / 2
        drag(page, (x, min(pair) - 11), (x, max(pair) + 11))
        labels = ticks(page, "progress")
        assert len(set(labels)) == len(labels) >= 3
    assert 0.0099 < min(labels) < max(labels) < 0.0101 and heights()[0] - heights()[1] > 2
    page.reload()
    assert ticks(page, "progress") == labels
    page.get_by_role("button", name="Reset zoom").click()
    expect(dots(page, "progress")).to_have_count(9)


def test_repeats_show_the_mean_that_the_rank_is_made_from(page, tmp_path):
    with_losses(tmp_path, [0.24, 0.95, 1.0, 0.7, 0.8, 0.9, 50, 51, 52], repeats=3)
    open_report(page, tmp_path)
    expect(page.locator("#answer .value")).to_have_text("0.73 ± 0.25")
    expect(page.locator("#ties")).to_contain_text("Tied within noise with t00003 (0.8 ± 0.058).")
    assert column(page, "rank") == list("111222333") and column(page, "mean/loss")[:4] == ["0.73"] * 3 + ["0.8"]
    expect(dots(page, "config/x")).to_have_count(3)


def test_none_among_numbers_and_a_metric_that_begins_after_the_best_are_plotted(page, tmp_path):
    space = {"depth": tuner.grid_search([None, *range(2, 20)])}
    with tuner.Study(space, metric="loss", mode="min", scope="all", num_samples=1, path=tmp_path) as study:
        while trial := study.ask():
            study.report(trial, {"loss": trial.config["depth"] or 0})
            study.tell(trial, {"loss": 99, "test": 0.5})
    open_report(page, tmp_path, view="#x=constructor")
    expect(dots(page, "config/depth")).to_have_count(19)
    expect(plot(page, "config/depth").locator(".xtick").last).to_have_text("None")
    page.get_by_label("Metric").select_option("test")
    expect(dots(page, "curves")).to_have_count(19)


def test_a_range_whose_bounds_were_tried_often_keeps_an_axis_of_numbers(page, tmp_path):
    with tuner.Study({"x": tuner.uniform(0, 1)}, metric="loss", mode="min", path=tmp_path) as study:
        for x in [0.0, 1.0] * 5 + [0.123456]:
            study.add({"x": x}, {"loss": x})
    open_report(page, tmp_path)
    labels = ticks(page, "config/x", "x")
    assert len(labels) > 2 and all(label == round(label, 2) for label in labels)


def test_without_a_metric_there_are_curves(page, tmp_path):
    with tuner.Study({"x": tuner.uniform(0, 1)}, path=tmp_path) as study:
        for trial in (study.ask(), study.ask()):
            for step in range(3):
                study.report(trial, {"reward": step * trial.number})
    open_report(page, tmp_path)
    expect(dots(page, "curves")).to_have_count(2)
    expect(page.locator("#notice")).to_be_hidden()


def test_the_front_is_marked_and_a_population_has_its_lineage(page, tmp_path):
    front = experiments.two_objectives(tmp_path / "two").pareto_front()
    open_report(page, tmp_path / "two")
    marks = dict(zip(column(page, "trial"), column(page, "front"), strict=True))
    assert {name for name, mark in marks.items() if mark == "yes"} == {trial.trial_id for trial in front}
    page.get_by_role("button", name="Select these").click()
    expect(dots(page, "pair")).to_have_count(len(front))
    analysis = experiments.population(tmp_path / "pbt")
    page.goto(write_report(tmp_path / "pbt").as_uri())
    assert dots(page, "lineage").count() > 0
    drawn = plot(page, "schedule config/lr").locator("path.js-line")
    expect(drawn).to_have_count(len(analysis.ancestry()))


def test_users_text_stays_text_and_nothing_can_leave(page, tmp_path):
    experiments.early_stopping(tmp_path)
    open_report(page, tmp_path, view="#open=0")
    expect(page.locator("dialog pre.error")).to_have_text(experiments.MARKUP)
    page.keyboard.press("Escape")
    assert experiments.MARKUP in column(page, "config/optimizer/name")
    page.get_by_role("group", name="optimizer/name").get_by_role("button", name="<img").click()
    assert set(column(page, "config/optimizer/name")) == {experiments.MARKUP}
    expect(page.locator("[aria-busy]:visible")).to_have_count(0)
    expect(page.locator(".xtitle", has_text="<img")).to_have_count(1)
    assert page.locator("main img, main b, .modebar").count() == 0
    assert page.evaluate("fetch('data:,x').then(() => 'sent', () => 'refused')") == "refused"
    assert page.problems and all("Content Security Policy" in problem for problem in page.problems)
    page.problems.clear()


def test_a_changed_search_is_shown(page, tmp_path):
    experiments.changed(tmp_path)
    open_report(page, tmp_path)
    expect(page.get_by_role("region", name="What happened")).to_contain_text(f"lr was narrowed; {experiments.MARKUP}")
    expect(plot(page, "progress")).to_contain_text("where the search changed")
    assert len(select(page, "augment=True")) == 6


def test_a_large_search_is_paged_and_says_what_is_left_out(page, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_DETAIL_BYTES", 100_000)
    worst = with_losses(tmp_path, range(1500)).trials[-1]
    open_report(page, tmp_path)
    expect(plot(page, "parallel")).to_contain_text("more trials would show")
    assert dots(page, "progress").count() < 100  # the rest are painted, and lead to their trials too
    box, canvas = (plot(page, "progress").locator(each).bounding_box() for each in (".nsewdrag", "canvas"))
    x, y = box["x"] + box["width"] * 1.04 / 1.08, box["y"] + box["height"] * 0.05 / 1.1
    alpha = "(canvas, [x, y]) => canvas.getContext('2d').getImageData(x, y, 1, 1).data[3]"
    assert page.locator('[data-plot="progress"] canvas').evaluate(alpha, [x - canvas["x"], y - canvas["y"]]) > 0
    page.mouse.click(x, y)
    expect(page.locator("#trial-title")).to_contain_text("t0149")
    page.keyboard.press("Escape")
    expect(page.locator("footer")).to_contain_text(re.compile(r"the details of [\d,]+ trials"))
    page.get_by_role("link", name="Next").last.click()
    assert column(page, "trial")[0] == "t00025"
    expect(page.locator(".table tbody tr").first).to_be_in_viewport(ratio=0.5)
    select(page, "t1499")
    page.locator(".table tbody td").last.click()
    expect(page.locator("dialog")).to_contain_text(f"tuner explain {tmp_path} {worst}")


UNTIL_SCROLLED = """async before => {
    while (scrollY <= before) await new Promise(requestAnimationFrame);
}"""


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour)[:3]))


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_on_a_phone_it_fits_and_scrolls_and_the_good_stand_out(new_page, search, theme):
    page = new_page(viewport={"width": 390, "height": 700}, has_touch=True, is_mobile=True, color_scheme=theme)
    open_report(page, search[0])
    style = "(node, name) => getComputedStyle(node)[name]"
    card = brightness(page.locator("#trials").evaluate(style, "backgroundColor"))
    assert (card > 600) == (theme == "light") and abs(
        brightness(page.locator("td").last.evaluate(style, "color")) - card
    ) > 500
    assert page.locator(".dt-container").evaluate(style, "backgroundColor") == "rgba(0, 0, 0, 0)"
    poor, *_, good, _ = (
        line.evaluate(style, "stroke") for line in plot(page, "curves").locator(".lines > path:first-child").all()
    )
    assert abs(brightness(good) - card) > abs(brightness(poor) - card) + 100
    for name in ("config/lr", "config/batch"):
        assert plot(page, name).locator(".canvas").bounding_box()["width"] > 300
        boxes = [tick.bounding_box() for tick in plot(page, name).locator(".xtick").all()]
        assert len(boxes) > 1 and all(a["x"] + a["width"] < b["x"] for a, b in itertools.pairwise(boxes))
    touch = page.context.new_cdp_session(page)
    for name in ("parallel", "progress"):
        (x, y), before = (
            middle(
                plot(page, name).locator(".strip, .canvas").last
                if name == "progress"
                else plot(page, name).locator(".strip").first
            ),
            page.evaluate("scrollY"),
        )
        for kind, offset in (("Start", 0), ("Move", 30), ("Move", 120), ("End", None)):
            points = [] if offset is None else [{"x": x, "y": y - offset}]
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        page.evaluate(UNTIL_SCROLLED, before)
    assert "#" not in page.url and page.evaluate("document.documentElement.scrollWidth") == 390
    page.goto(f"{page.url}#open=1")
    expect(page.locator("dialog pre.error")).to_be_visible()
    assert page.locator("dialog, dialog pre").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")


def test_a_comparison_has_a_plot_for_each_goal(page, tmp_path):
    folders = [tmp_path / name for name in ("<img src=x onerror=window.injected=1>", "changed", "two")]
    makers = (experiments.early_stopping, experiments.changed, experiments.two_objectives)
    for make, folder in zip(makers, folders, strict=True):
        make(folder)
    file = tmp_path / "all.html"
    CliRunner().invoke(main, ["compare", *map(str, folders), "-o", str(file)], catch_exceptions=False)
    page.goto(file.as_uri())
    titles = ["Lowest loss so far", "Highest accuracy so far", "Lowest latency so far"]
    expect(page.locator(".plot h2")).to_have_text(titles)
    expect(plot(page, "min loss").locator(".legend")).to_have_text([folders[0].name, "changed"])
    assert column(page, "experiment") == [folder.name for folder in folders]
