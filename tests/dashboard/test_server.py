"""The dashboard's routes, and what the report holds."""

import http.client
import json
import shutil
import sys
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

import tuner
from tests.analysis import experiments
from tests.dashboard.reader import write_report
from tuner.analysis import live
from tuner.cli import main
from tuner.dashboard.cells import as_python, config_cell
from tuner.dashboard.output import without_output


def get(server, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc)
    connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    return connection.getresponse()


def update(server, cursor=""):
    return json.load(get(server, f"/update.json?cursor={cursor}"))


def test_it_only_reads_and_only_under_its_own_name(serve, tmp_path):
    experiments.two_objectives(tmp_path / "root/exp")
    experiments.two_objectives(tmp_path / "other")
    server = serve(tmp_path / "root")
    assert urlsplit(server.url).hostname == "127.0.0.1"
    assert get(server, "/", "HEAD").status == get(server, "/update.json", Host="localhost:9000").status == 200
    assert {get(server, "/", Host=host).status for host in ("example.com", "localhost.example.com", "")} == {403}
    assert get(server, "/journal.jsonl").status == get(server, "/../journal.jsonl").status == 404
    assert get(server, "/", "POST").status == 501
    for path in ("update.json?experiment=../other", "comparison.json?compare=../other", "trial.json?experiment=exp"):
        assert b"has no " in get(server, f"/{path}").read()


def test_the_content_route_needs_no_token_and_keeps_its_shape(serve, tmp_path):
    analysis, server = experiments.early_stopping(tmp_path), serve(tmp_path)
    response = get(server, "/content.json")
    content = json.load(response)
    assert content.keys() >= {"name", "state", "subtitle", "tiles", "best", "findings", "warnings", "plots", "table"}
    rank = content["table"]["columns"].index("rank")
    assert [row[0] for row in content["table"]["rows"] if row[rank] == 1] == [analysis.best_trial.trial_id]
    assert get(server, "/content.json", If_None_Match=response.headers["ETag"]).status == 304


def test_a_folder_without_experiments_is_refused(tmp_path):
    result = CliRunner().invoke(main, ["dashboard", str(tmp_path), "--port", "0"])
    assert result.exit_code == 2 and "There is no experiment in" in result.stderr


def test_output_takes_the_token_or_the_flag_also_where_an_error_quotes_it(serve, tmp_path):
    (tmp_path / "train.py").write_text("print('10%\\r100%\\npass' + 'word is hunter2'); raise SystemExit(3)")
    command = [sys.executable, str(tmp_path / "train.py"), "{x}"]
    settings = {"executor": "inline", "metric": "loss", "mode": "min", "num_samples": 3, "name": "exp"}
    (tmp_path / "exp.yaml").write_text(
        json.dumps({"command": command, "config": {"x": {"uniform": [0, 1]}}, **settings})
    )
    CliRunner().invoke(main, ["run", str(tmp_path / "exp.yaml"), "--storage-path", str(tmp_path)])
    folder = tmp_path / "exp"
    assert "hunter2" in tuner.load(folder).trials[0].stop_detail
    server = serve(folder)
    for path in ("/content.json", "/update.json", "/insights.json", "/trial.json?trials=0"):
        body = get(server, path, Authorization="token wrong").read()
        assert b"exited with code 3" in body and b"hunter2" not in body
    shown = json.load(get(server, "/trial.json?trials=0", Authorization=f"token {server.token}"))
    assert shown["output"].endswith("password is hunter2\n") and "hunter2" in shown["failures"][0]["error"]
    assert "hunter2" not in write_report(folder).read_text()
    assert "password is hunter2" in write_report(folder, "--include-output").read_text()


@pytest.mark.parametrize(
    ("cause", "kept"),
    [
        (": Error connecting to db://u:hunter2@host", ""),
        (": Error: hunter2", ""),
        (": hunter2, perhaps for lack of memory", ", perhaps for lack of memory"),
        (": hunter2. In case that is an outage, trials wait.", ". In case that is an outage, trials wait."),
        (": torch.OutOfMemoryError: no room", ": torch.OutOfMemoryError: no room"),
    ],
)
def test_of_a_commands_last_line_only_an_exception_is_kept(cause, kept):
    assert without_output(f"the command exited with code 1{cause}") == f"the command exited with code 1{kept}"


def test_an_update_reads_and_sends_only_what_is_new(serve, tmp_path, monkeypatch):
    with tuner.Study(
        {"x": tuner.uniform(0, 1)}, metric="loss", mode="min", search_alg="random", path=tmp_path
    ) as study:
        for loss in range(100):
            study.tell(study.ask(), loss)
        server, lines, from_line = serve(tmp_path), [], live.from_line
        monkeypatch.setattr(live, "from_line", lambda line, objects: lines.append(line) or from_line(line, objects))
        first = update(server)
        assert len(first["trials"]) == 100 and update(server, first["cursor"])["trials"] == []
        study.tell(study.ask(), -1)
        later = update(server, first["cursor"])
    assert [row["number"] for row in later["trials"]] == [100] and not later["is_whole"] and 0 < len(lines) < 5
    assert later["overview"]["leaders"][0]["number"] == 100


def test_a_torn_line_waits_and_a_damaged_or_replaced_journal_is_noticed(serve, tmp_path):
    experiments.two_objectives(tmp_path / "exp")
    server, journal = serve(tmp_path / "exp"), tmp_path / "exp/journal.jsonl"
    cursor, whole = update(server)["cursor"], journal.read_bytes()
    journal.write_bytes(whole + b'{"event":')
    assert not update(server, cursor)["is_whole"]
    journal.write_bytes(whole + b'{"event":"nonsense"}\n' + whole)
    assert all(b"is damaged" in get(server, "/update.json").read() for _ in range(2))
    shutil.rmtree(tmp_path / "exp")
    experiments.population(tmp_path / "exp")
    again = update(server, cursor)
    assert again["is_whole"] and len(again["trials"]) == 6


@pytest.mark.parametrize("losses", [[], ["failed"], [float("nan")], [0] * 6, [1e308, -1e308, 5e-324, 1, 2, 10**400]])
@pytest.mark.parametrize("goal", [{"metric": "loss", "mode": "max"}, {}])
def test_any_experiment_has_its_routes(serve, tmp_path, losses, goal):
    space = {"x": tuner.choice([1, "1", None, [2], float("inf"), 10**30]), "y": tuner.randn()}
    with tuner.Study(space, search_alg="random", path=tmp_path, **goal) as study:
        for loss in losses:
            study.tell(study.ask(), **{"error": loss} if loss == "failed" else {"metrics": {"loss": loss}})
    server = serve(tmp_path)
    assert len(update(server)["trials"]) == json.load(get(server, "/insights.json"))["trials"] == len(losses)
    assert len(json.load(get(server, "/content.json"))["table"]["rows"]) == len(losses)
    assert write_report(tmp_path).stat().st_size > 0


def test_different_values_get_different_cells_and_exact_source():
    values = [1, 1.0, "1", True, "True", None, "None", "", " ", [1], (1,), "[1]", 2**60, 2**60 + 1, float("inf"), "inf"]
    values += ["x" * 300 + "a", "x" * 300 + "b", "a\nb", "a b", {1: {'é"': list(range(40)), "b": ((), {})}}]
    assert len({repr(config_cell(value)) for value in values}) == len(values)
    assert repr(eval(as_python(values))) == repr(values)
