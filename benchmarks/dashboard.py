"""The page on a large experiment, in Chromium: how soon it can be used, how fast it selects, and what an update costs.

python -m benchmarks.dashboard [--trials 10000] [--steps 100] [--folder DIR]
"""

import argparse
import json
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import tuner
from tuner.dashboard.routes import Routes

SPACE = {
    "lr": tuner.loguniform(1e-5, 1e-1),
    "optimizer": tuner.choice([{"name": "adam"}, {"name": "sgd", "momentum": tuner.uniform(0, 1)}]),
    "batch": tuner.choice([16, 32, 64, 128]),
    "dropout": tuner.uniform(0, 0.5),
    "layers": tuner.randint(1, 7),
}
SETTINGS = {"metric": "loss", "mode": "min", "search_alg": "random", "seed": 0}
QUERIES = ("lr<0.001", "adam", "batch=32 dropout=0.1..0.3", "rank<=20", "sgd layers>2", "")
PLACES = {"the first plots": '[data-plot="progress"]', "the table": "#trials", "the slices": '[data-plot="config/lr"]'}
# The seconds from typing a query, or from the navigation, until a frame is painted with every plot in view drawn.
UNTIL_DRAWN = """async query => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const isInView = ({ top, bottom }) => bottom > 0 && top < innerHeight;
  const busy = () => [...document.querySelectorAll("[aria-busy] .canvas")].map((each) => each.getBoundingClientRect());
  const began = query === null ? 0 : performance.now();
  const box = () => document.querySelector("#search");
  if (query !== null) Object.assign(box(), { value: query }).dispatchEvent(new Event("input"));
  do await frame(); while (!box() || busy().some(isInView));
  return (performance.now() - began) / 1000;
}"""


def add_trials(study, count, steps):
    noise = random.Random(0)
    for _ in range(count):
        trial = study.ask()
        floor = 0.1 + (math.log10(trial.config["lr"]) + 3) ** 2 + trial.config["dropout"]
        for step in range(1, steps + 1):
            loss = floor + 2 / step + noise.gauss(0, 0.01)
            study.report(trial, {"loss": loss, "accuracy": math.exp(-loss)})
        study.tell(trial)


def update_ms(study, folder, steps):
    """The server's time to take in ten more trials, and to answer with them."""
    routes, times = Routes(folder), []
    cursor = json.loads(routes.update({}, False))["cursor"]
    for _ in range(15):
        add_trials(study, 10, steps)
        began = time.perf_counter()
        answer = routes.update({"cursor": [cursor]}, False)
        times.append(1000 * (time.perf_counter() - began))
        cursor = json.loads(answer)["cursor"]
    return statistics.median(times)


def build(folder, trials, steps):
    with tuner.Study(SPACE, path=folder, **SETTINGS) as study:
        add_trials(study, trials // 100, steps)
        small = update_ms(study, folder, steps)
        add_trials(study, max(trials - trials // 100 - 300, 0), steps)
        large = update_ms(study, folder, steps)
    print(f"An update of ten trials takes the server {small:.0f} ms at the start, and {large:.0f} ms at the end.")


def measure(browser, name, url):
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    page.set_content("<p>The browser is open already, and has drawn text.</p>")
    page.screenshot()
    page.goto(url, wait_until="commit")
    usable, times = page.evaluate(UNTIL_DRAWN, None), []
    page.get_by_text("They are being worked out").wait_for(state="detached", timeout=600_000)
    for selector in PLACES.values():
        page.locator(selector).evaluate("card => card.scrollIntoView()")
        for query in QUERIES:
            page.locator("[aria-busy]:visible").first.wait_for(state="detached")
            times.append(page.evaluate(UNTIL_DRAWN, query))
    print(f"| {name} | {usable:.1f} s | {statistics.median(times):.2f} s | {max(times):.2f} s |", flush=True)
    page.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--folder", help="where the experiment is kept for another run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder, report = options.folder or f"{scratch}/large", Path(scratch, "report.html")
        if not os.path.exists(folder):
            build(folder, options.trials, options.steps)
        command, began = [sys.executable, "-m", "tuner"], time.monotonic()
        subprocess.run([*command, "report", folder, "-o", report], check=True, stderr=subprocess.DEVNULL)
        print(
            f"The report takes {time.monotonic() - began:.0f} s to write, and has {report.stat().st_size / 1e6:.0f} MB."
        )
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        began = time.monotonic()
        with subprocess.Popen(
            [*command, "dashboard", folder, "--port", "0"], stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                url = server.stdout.readline().strip()
                print(f"The dashboard prints its link after {time.monotonic() - began:.0f} s.\n")
                print("| | Usable after | A selection, median | Slowest |\n|---|---|---|---|")
                measure(browser, "Report", report.as_uri())
                measure(browser, "Dashboard", url)
            finally:
                server.kill()


if __name__ == "__main__":
    main()
