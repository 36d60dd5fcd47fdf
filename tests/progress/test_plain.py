import time

import pytest

import tuner
from tuner import text
from tuner.progress import display
from tuner.progress.stats import ProgressStats

SETTINGS = {"metric": "acc", "mode": "max", "config": {"x": tuner.grid_search([1, 3, 2])}}


def train(config):
    yield {"acc": config["x"] / 10}
    yield {"acc": config["x"]}


def state_after(*values):
    study = tuner.Study(metric="acc", mode="max", search_alg="random")
    for value in values:
        study.tell(study.ask(), value)
    return study._core.state


@pytest.mark.parametrize(("verbose", "trial_lines"), [(0, 0), (1, 3), (2, 9)])
def test_without_a_terminal_progress_is_plain_lines_on_standard_error(run_inline, capsys, verbose, trial_lines):
    run_inline(train, verbose=verbose, **SETTINGS)
    out, err = capsys.readouterr()
    assert out == "" and "\x1b" not in err
    assert sum(line.startswith("t0000") for line in err.splitlines()) == trial_lines
    assert ("Best trial: t00001, acc=3" in err) if verbose else (err == "")


def test_a_repeated_traceback_is_shown_once(run_inline, capsys):
    run_inline(lambda config: 1 / 0, num_samples=3, raise_on_failed_trial=False)
    err = capsys.readouterr().err
    assert (err.count("Traceback"), err.count("(as for t00000)")) == (1, 2)


def test_a_status_line_has_the_count_the_time_left_and_the_best(capsys, monkeypatch):
    monkeypatch.setattr(display, "_INTERVAL_S", 0)
    state = state_after(0.5, 0.9, float("nan"))
    plain = display.PlainDisplay(state, ProgressStats(state, 10, 3600, time.time), verbose=1)
    plain.refresh()
    plain.refresh()
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("Progress: 3/10 trials in ")
    assert line.endswith(" left; 3 finished; best so far acc=0.9 (t00001)")


def test_the_stats_keep_the_five_best():
    stats = ProgressStats(state_after(1, 7, float("inf"), 3, 6, 2, 5, 4), 16, None, time.time)
    assert [each.trial.view.last_result["acc"] for each in stats.leaders()] == [7, 6, 5, 4, 3]
    assert (stats.fraction, stats.left_s) == (0.5, None)  # trials from before a resume say nothing of the pace


def test_trials_output_is_shown_in_whole_lines(capsys):
    state = state_after()
    plain = display.PlainDisplay(state, ProgressStats(state, None, None, time.time), verbose=0)
    for trial, output in [(0, "hel"), (1, "10%\r50%\r100%\r\n"), (0, "lo\n\x1b[31mred\x1b[0m\x07")]:
        plain.show_output(trial, output)
    plain.flush_output(0)
    assert capsys.readouterr().err == "[t00001] 100%\n[t00000] hello\n[t00000] red\ufffd\n"


def test_a_reporter_replaces_the_display_and_may_change_its_list(run_inline, capsys):
    calls = []

    class Reporter:
        def report(self, trials, done):
            calls.append((len(trials), done))
            trials.clear()

    assert len(run_inline(train, progress_reporter=Reporter(), verbose=1, **SETTINGS).trials) == 3
    assert calls[-1] == (3, True)
    assert "(completed" not in capsys.readouterr().err


def test_a_reporter_that_raises_does_not_end_the_experiment(run_inline, capsys):
    class Reporter:
        def report(self, trials, done):
            raise RuntimeError("no screen")

    assert run_inline(train, progress_reporter=Reporter(), **SETTINGS).best_config == {"x": 3}
    assert capsys.readouterr().err.count("RuntimeError: no screen") == 1


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0.04, "0.0s"), (9.99, "10s"), (59.7, "1m 00s"), (125, "2m 05s"), (3599.9, "1h 00m"), (90_060, "25h 01m")],
)
def test_durations(seconds, expected):
    assert text.duration(seconds) == expected
