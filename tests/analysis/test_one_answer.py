"""Every reader names the winner, value and config that follow from what the trials reported."""

import json
import math
import random
import re
import shutil
import time

import pytest
from click.testing import CliRunner

import tuner
from tests.analysis.generated import generate
from tuner.analysis.analysis import results_of
from tuner.cli import main
from tuner.dashboard.feed import Feed
from tuner.dashboard.html import encoded
from tuner.progress.stats import ProgressStats
from tuner.storage.locations import store_at

SEEDS = range(84)


@pytest.fixture(scope="module")
def experiments(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    return [(folder / str(seed), generate(seed, folder / str(seed))) for seed in SEEDS]


def test_the_experiments_are_of_every_kind(experiments):
    wanted = {"fifo", "auto", "asha", "hyperband", "median", "pbt", "pb2", "min", "max", "last", "all", "repeats=3"}
    wanted |= {"every=3", "rewound", "failed", "changed", "not finite", "exploited"}
    for feature in wanted:
        assert sum(feature in each.features for _, each in experiments if each.answer) >= 5, feature


@pytest.mark.parametrize("seed", SEEDS)
def test_one_answer(experiments, seed):
    path, (answer, rows, _) = experiments[seed]

    def said(command, *arguments):
        return CliRunner().invoke(main, [command, str(path), *arguments], catch_exceptions=False).stdout

    analysis = tuner.load(path)
    exported = [json.loads(line) for line in said("export", "--format", "jsonl").splitlines()]
    for table in (exported, analysis.dataframe().to_dict("records")):
        for row in (row for row in table if row["trial_id"] in rows):
            value, config = rows[row["trial_id"]]
            assert (row["config/x"], row["config/opt/lr"]) == (config["x"], config["opt"]["lr"])
            assert row["score"] == value or not math.isfinite(value)
    assert {name: analysis.get_all_configs()[name] for name in rows} == {name: row[1] for name, row in rows.items()}
    page = json.loads(encoded(Feed(store_at(path)).update_since("")))
    shown = {f"t{row['number']:05d}": row for row in page["trials"]}
    for name, (value, config) in rows.items():
        cells = (shown[name]["config"][key] for key in ("x", "opt/lr"))
        assert [cell[0] if type(cell) is list else cell for cell in cells] == [config["x"], config["opt"]["lr"]]
        assert shown[name]["metrics"]["score"] == (value if math.isfinite(value) else repr(value))
    assert [row["outcome"] for row in exported] == [shown[name]["outcome"] for name in sorted(shown)]
    if answer is None:
        assert page["overview"]["best"] is None
        assert json.loads(said("status", "--json"))["best"] is None and "no best trial" in said("explain")
        return

    expected = (answer.trial_id, pytest.approx(answer.value), answer.config)
    for best in (json.loads(said("status", "--json"))["best"], json.loads(said("best", "--json"))):
        assert (best["trial_id"], best["mean"], best["config"]) == expected
        assert best["metrics"]["score"] == answer.own_value
    leader, best = page["overview"]["leaders"][0], page["overview"]["best"]
    assert (f"t{leader['number']:05d}", leader["mean"], json.loads(best["json"])) == expected
    assert min(row["order"] for row in shown.values() if "order" in row)[-1] == leader["number"]
    first = json.loads(said("best", "--top", "3", "--json"))["top"][0]
    assert (first["trial_id"], first["mean"], first["config"]) == expected
    assert (analysis.best_trial.trial_id, analysis.top()["mean"][0], analysis.best_config) == expected
    assert analysis.best_result["score"] == answer.own_value
    for text in (said("status"), said("best"), said("explain"), analysis._repr_html_()):
        name, value = re.search(r"Best trial: (\w+), .*?score=(\S+)", text).groups()
        assert (name, float(value)) == (answer.trial_id, pytest.approx(answer.value, rel=1e-5))
    assert f"  x: {answer.config['x']}\n" in said("best")
    assert f"Config: x={answer.config['x']:.6g}," in said("explain", answer.trial_id)
    results = results_of(analysis)
    live = ProgressStats(results.state, None, None, time.time, results.repeats).best_so_far()
    assert f"score={answer.value:.6g}" in live and f"({answer.trial_id})" in live


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_a_page_that_followed_the_run_shows_what_a_new_one_does(experiments, seed, tmp_path):
    shutil.copy(experiments[seed][0] / "experiment.json", tmp_path)
    data, journal = (experiments[seed][0] / "journal.jsonl").read_bytes(), tmp_path / "journal.jsonl"
    cuts = [*sorted(random.Random(seed).sample(range(data.index(b"\n") + 1, len(data)), 20)), len(data)]
    journal.write_bytes(data[: cuts[0]])
    feed, cursor, shown = Feed(store_at(tmp_path)), "", {}
    for index, cut in enumerate(cuts):
        journal.write_bytes(data[:cut])
        feed.refresh()
        update = json.loads(encoded(feed.update_since(cursor)))
        assert update["is_whole"] == (index == 0)
        cursor = update["cursor"]
        shown.update({row["number"]: row for row in update["trials"]})
        if index % 5 == 0:
            fresh = json.loads(encoded(Feed(store_at(tmp_path)).update_since("")))
            assert shown == {row["number"]: row for row in fresh["trials"]} and update["overview"] == fresh["overview"]
