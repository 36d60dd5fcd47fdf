"""What a node gets that does not see a command's files."""

import os
import sys

import pytest

import tuner
from tests.execution.support import OnResult, results
from tuner.diagnostics.code_changes import files_left_out
from tuner.execution import project_files
from tuner.execution.command import project_copy
from tuner.execution.command.project_copy import ProjectCopy


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        if text.startswith("#!"):
            (folder / name).chmod(0o755)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(project_copy, "installed", None)
    monkeypatch.setattr(project_copy, "latest", {})
    return tmp_path / "project"


def names_in(copy, folder):
    return sorted(os.path.relpath(path, folder) for path in copy.files)


def test_results_environments_secrets_and_what_git_ignores_stay_behind(project):
    sent = [".project-root", "build/train", "conf/experiment.json", "lib/keep.log", "secrets/__init__.py", "train.sh"]
    kept = [".env", "conf/prod.env", "id_rsa", "conf/secrets.yaml", ".git/config", ".aws/config", "env/pyvenv.cfg"]
    kept += ["runs/a/journal.jsonl", "outputs/1/.hydra/config.yaml", "a.log", "lib/b.log", "lib/c.tmp", "build/a.o"]
    write(
        project,
        dict.fromkeys([*sent, *kept], "") | {".gitignore": "*.log\nbuild/\n!\n", "lib/.gitignore": "!keep.log\n/c.tmp"},
    )
    (project / "lib" / "loop").symlink_to("..")
    os.mkfifo(project / "pipe")
    copy = ProjectCopy.take(["build/train", "--env=.env"], str(project))
    assert names_in(copy, project) == sorted([*sent, ".gitignore", "lib/.gitignore"])
    assert list(files_left_out(copy)) == []


def test_the_repository_and_the_scripts_folder_go_too_but_no_installed_program(project, tmp_path):
    write(
        project, {".git/HEAD": "", ".gitignore": "scratch/\n*.pt", "common.sh": "", "scratch/a.txt": "", "src/b.pt": ""}
    )
    write(tmp_path, {"other/train.py": "", "other/conf/a.yaml": "", "data/set.csv": ""})
    words = [sys.executable, "/bin/sh", f"{tmp_path}/other/train.py", f"--data={tmp_path}/data/set.csv"]
    assert names_in(ProjectCopy.take(words, f"{project}/scratch"), tmp_path) == [
        "other/conf/a.yaml", "other/train.py", "project/.gitignore", "project/common.sh", "project/scratch/a.txt",
    ]  # fmt: skip


def test_code_goes_before_data_and_a_warning_names_what_is_over_the_limits(project, monkeypatch):
    monkeypatch.setattr(project_copy, "MAX_BYTES", 100)
    monkeypatch.setattr(project_files, "MAX_ENTRIES_OF_FOLDER", 3)
    write(
        project, {"model.py": "x" * 80, "a.csv": "x" * 10, "b.csv": "x" * 30, **{f"images/{n}": "" for n in range(4)}}
    )
    copy = ProjectCopy.take(["python", "-m", "model"], str(project))
    assert names_in(copy, project) == ["a.csv", "model.py"]
    [warning] = files_left_out(copy)
    assert "leaves out b.csv, images/," in warning and "shared filesystem" in warning


def test_a_command_runs_in_the_copy_with_its_paths_redirected(project, tmp_path, run_inline):
    script = '#!/bin/sh\n. lib/show.sh\nshow "$(cat "${1#*=}" "$2" data/n | tr -d " ")"\n[ "$3" = true ] || cat big'
    write(
        project,
        {"train": script, "lib/show.sh": 'show() { echo "n=$1"; }', "a": "1", "b": "2", "big": "", ".gitignore": "big"},
    )
    write(tmp_path, {"mounted/n": "3"})
    (project / "data").symlink_to(tmp_path / "mounted")
    command = tuner.Command([f"{project}/train", f"--first={project}/a", "{second}", "{works}"], {"n": "n=(.+)"})
    copy = ProjectCopy.take(command.args, str(project))
    write(project, {"train": "#!/bin/false", "a": "7", "b": "8"})
    (project / "big").unlink()
    copy._replace(launch_dir_inode=0).install(str(tmp_path / "node"))  # another machine, with an older checkout
    analysis = run_inline(command, config={"second": f"{project}/b", "works": tuner.grid_search([True, False])})
    assert results(analysis, "n") == [123, 123]
    assert "so it ran in a copy. That lacks big." in analysis.trials[1].error


@pytest.mark.parametrize(
    ("change", "is_same_folder", "is_copied"),
    [
        ("true", True, False),
        ("true", False, False),
        ("echo more >>log.txt; rm helper.sh", True, False),
        ("echo other >helper.sh", False, True),
        ("rm helper.sh", False, True),
        ("rm train.sh", True, True),
    ],
)
def test_a_node_that_has_the_files_uses_them(project, tmp_path, change, is_same_folder, is_copied):
    write(project, {"train.sh": "", "helper.sh": "", "log.txt": ""})
    copy = ProjectCopy.take(["sh", "train.sh"], str(project))
    os.system(change)
    (copy if is_same_folder else copy._replace(launch_dir_inode=0)).install(str(tmp_path / "node"))
    assert (tmp_path / "node").exists() == bool(project_copy.installed) == is_copied


def test_an_edit_of_a_file_that_was_copied_gets_a_warning(project, run_inline, caplog):
    write(project, {"train.sh": "echo '{\"n\": 1}'", "conf/a.yaml": "", "log.txt": ""})
    ProjectCopy.take(["sh", "train.sh"], str(project))
    edit = OnResult(lambda result: write(project, {"conf/a.yaml": "lr: 1", "log.txt": "more"}))
    run_inline(tuner.Command("sh train.sh"), num_samples=2, callbacks=[edit])
    assert "conf/a.yaml was changed during the run" in caplog.text and "run's start on the others" in caplog.text
    assert "log.txt" not in caplog.text


def test_on_one_machine_no_file_is_read(project, monkeypatch):
    taken = []
    monkeypatch.setattr(ProjectCopy, "take", lambda *arguments: taken.append(arguments))
    for address, count in ((None, 0), ("local", 0), ("auto", 1)):
        tuner.launch.dry_run({"command": "true", "search_alg": "random", "address": address}, 1)
        assert len(taken) == count
