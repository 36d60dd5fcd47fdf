"""The dashboard of a running experiment, in a real browser."""

import re
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import tuner
from tests.analysis import experiments
from tests.dashboard.reader import column, dots, drag, heading, middle, plot, ticks


@pytest.fixture
def study(tmp_path):
    space = {"x": tuner.uniform(0, 1), "iterations": tuner.randint(0, 1000)}
    with tuner.Study(space, metric="loss", mode="min", search_alg="random", seed=0, path=tmp_path) as study:
        for number in range(8):
            study.tell(study.ask(), 1 + number / 10)
        yield study


def add(page, study, loss):
    """A trial ends, and the page hears of it."""
    study.tell(trial := study.ask(), loss)
    expect(page.locator("#count")).to_contain_text(f"{trial.number + 1} trials")


def test_updates_leave_the_readers_view_alone(page, study, serve, tmp_path):
    page.goto(serve(tmp_path).url)
    heading(page, "config/iterations").click()
    box = plot(page, "config/x").locator(".nsewdrag").bounding_box()
    drag(page, (box["x"] + 20, box["y"] + 20), (box["x"] + box["width"] - 30, box["y"] + box["height"] - 20))
    expect(plot(page, "config/x").get_by_text("Reset zoom")).to_be_visible()
    region, count = ticks(page, "config/x", "x"), dots(page, "config/x").count()
    link = page.locator(".table tbody button", has_text="t00003")
    link.focus()
    cell = page.locator(".table tbody td div", has_text=re.compile(r"^1\.3$"))
    cell.evaluate("cell => getSelection().selectAllChildren(cell)")
    link.evaluate("link => link.focus({preventScroll: true})")
    for loss in (1e9, 0.5):
        add(page, study, loss)
    expect(link).to_be_focused()
    assert page.evaluate("String(getSelection())").strip() == "1.3"
    values = list(map(int, column(page, "config/iterations")))
    assert values == sorted(values) and len(values) == 10
    assert ticks(page, "config/x", "x") == region and dots(page, "config/x").count() == count > 2
    assert all(1 < value < 1.7 for value in ticks(page, "config/x"))

    page.locator("#answer .note").evaluate("note => getSelection().selectAllChildren(note)")
    add(page, study, 2)
    assert page.evaluate("String(getSelection())") == "It has no checkpoint."

    link.hover()
    page.mouse.down()  # a slow click, with an update in the middle of it
    study.tell(study.ask(), 0.1)
    with page.expect_response(lambda response: "update.json" in response.url):
        pass
    page.mouse.up()
    expect(page.locator("#trial-title")).to_have_text("t00003")
    expect(page.locator("#answer .value")).to_have_text("0.1")


def test_an_open_trial_is_followed_and_the_page_says_who_is_gone(page, study, serve, tmp_path):
    trial, server = study.ask(), serve(tmp_path)
    for loss in (3, 2):
        study.report(trial, {"loss": loss})
    page.goto(f"{server.url}#open={trial.number}")
    status = page.locator("dialog dd").nth(1)
    expect(status).to_have_text("running")
    study.tell(trial, 0.25)
    expect(status).to_have_text("completed")
    expect(page.locator("dialog .story")).to_contain_text("it finished at iteration 3")
    expect(plot(page, f"{trial} loss").locator("path.js-line")).to_have_attribute("d", re.compile(r"M.*L.*L"))
    page.keyboard.press("Escape")
    study.ask()
    study.close()
    page.locator("footer").evaluate("() => scrollTo(0, 1500)")
    expect(page.locator("#notice")).to_contain_text("No driver is running")
    assert column(page, "status")[-1] == "waiting"
    server.shutdown()
    server.server_close()
    expect(page.locator("#notice")).to_contain_text("server does not answer")
    expect(page.locator("#notice")).to_be_in_viewport()
    page.goto("about:blank")
    page.problems[:] = [problem for problem in page.problems if "net::ERR_" not in problem]


def test_a_folder_lists_its_experiments_and_compares_those_that_are_picked(page, serve, tmp_path):
    names = ["a,b & <i>", "changed", "damaged", "two"]
    best = experiments.early_stopping(tmp_path / names[0]).best_result["loss"]
    for name in names[1:3]:
        experiments.changed(tmp_path / name)
    (tmp_path / "damaged/experiment.json").write_text("{")
    experiments.two_objectives(tmp_path / "two")
    (tmp_path / "notes").mkdir()
    page.goto(serve(tmp_path).url)
    expect(page.locator("tbody tr").last).to_contain_text("max accuracy")
    assert column(page, "experiment") == names and column(page, "state")[2] == "unreadable"
    assert float(column(page, "best")[0]) == pytest.approx(best, rel=1e-3)
    for name in names[:2]:
        page.get_by_label(f"Pick {name}").check()
    page.get_by_role("link", name="Compare 2 experiments").click()
    expect(plot(page, "min loss").locator(".legend")).to_have_text(names[:2])
    page.get_by_role("link", name=names[0]).click()
    expect(page.locator("h1")).to_have_text(names[0])
    page.goto(f"{page.url}&token=stale")
    page.locator("#answer .link").first.click()
    expect(page.locator("dialog .output")).to_have_text("It has printed nothing.")


SCRIPT = """
import os, sys, time, tuner

def train(config):
    trial = tuner.get_context().get_trial_id()
    print(f"key of {trial}: hunter2", flush=True)
    if not os.path.exists(f"{config['marks']}/{trial}"):
        open(f"{config['marks']}/{trial}", "w").close()
        if trial == "t00000":
            raise OSError("the first attempt fails")
    while not os.path.exists(f"{config['marks']}/end"):
        tuner.report({"loss": config["x"]})
        time.sleep(0.1)

config = {"x": tuner.grid_search([1, 2, 3]), "marks": sys.argv[1]}
tuner.run(train, config=config, metric="loss", mode="min", storage_path=sys.argv[1], name="exp", max_failures=1,
          resources_per_trial={"cpu": 0.3})
"""


def forward(stack, port):
    """As `ssh -L` does. Gives the near port."""
    listening = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    stack.callback(listening.shutdown, socket.SHUT_RDWR)  # closing alone would not end a blocked `accept`

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                ends = listening.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return listening.getsockname()[1]


@pytest.mark.ray
def test_a_ray_run_is_watched_through_a_forwarded_port(new_page, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with ExitStack() as stack:
        driver = stack.enter_context(subprocess.Popen([sys.executable, tmp_path / "train.py", tmp_path], **pipes))
        stack.callback(driver.terminate)
        assert any("hunter2" in line for line in driver.stdout)
        command = [sys.executable, "-m", "tuner", "dashboard", tmp_path / "exp", "--port", "0"]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(server.kill)
        link = urlsplit(server.stdout.readline().strip())
        near = f"http://localhost:{forward(stack, link.port)}/"
        page = new_page()
        page.goto(f"{near}?{link.query}#q=running+iterations>1")
        expect(page.locator("#count")).to_contain_text("3 of 3 trials")
        expect(dots(page, "curves")).to_have_count(3)
        page.mouse.click(*middle(dots(page, "progress").last))
        expect(page.locator("dialog .output")).to_contain_text("key of t00000: hunter2")
        expect(page.locator("dialog .error")).to_contain_text(
            re.compile("in train.*the first attempt fails", re.DOTALL)
        )
        assert "token" not in page.url
        stranger = new_page()
        stranger.goto(page.url)
        expect(stranger.locator("dialog")).to_contain_text("only through the link with the token")
        assert "hunter2" not in stranger.locator("main").inner_text()
        (tmp_path / "end").touch()
        expect(page.locator(".badge")).to_have_text("finished")
        expect(page.locator("dialog dd").nth(1)).to_have_text("completed")
        driver.communicate(timeout=60)
        for each in (page, stranger):
            each.goto("about:blank")
