"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

import click

from tuner.errors import InputError, StorageError, TunerError
from tuner.version import __version__


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TunerError as error:
            from tuner.storage.disk import CannotWriteError
            from tuner.text import printable

            click.echo(printable(str(error)), err=True)
            is_bad_input = isinstance(error, InputError | StorageError) and not isinstance(error, CannotWriteError)
            sys.exit(2 if is_bad_input else 1)
        except KeyboardInterrupt:
            click.echo("Interrupted. Everything recorded so far is safe.", err=True)
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tuner")
def main() -> None:
    """Tune hyperparameters on Ray, and never lose the work.

    The exit code is 0 on success, 1 if the experiment failed, and 2 for bad input. It is 130 or 143 if a run was
    interrupted and can be resumed.
    """


def _locations(folders: tuple[str, ...]) -> list[str] | None:
    """Made absolute at once, since a resume changes the working directory."""
    if not folders:
        return None
    from tuner.storage.locations import location_of

    return list(map(location_of, folders))


_directory = click.argument("directory", metavar="DIR")
_as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of text.")
_num_samples = click.option(
    "--num-samples",
    type=int,
    metavar="N",
    help="The total number of configs to try for each grid cell; -1 for no limit.",
)
_address = click.option(
    "--address", metavar="ADDRESS", help="The Ray cluster to join.  [default: RAY_ADDRESS, or else an embedded Ray]"
)
_allow_changes = click.option(
    "--allow-changes", is_flag=True, default=None, help="Let a resume change config, search_alg and scheduler."
)
_warm_start = click.option(
    "--warm-start",
    multiple=True,
    metavar="DIR",
    callback=lambda context, option, folders: _locations(folders),
    help="An earlier experiment for the searcher to learn from. Repeat the option for several.",
)
_trials = click.argument("trials", nargs=-1, metavar="[TRIAL]...")
_assignments = click.argument("assignments", nargs=-1, required=True, metavar="KEY=VALUE...")
_overrides = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting, as in config.lr=0.01. Repeat the option for several.",
)


@main.command()
@click.argument("file")
@click.option(
    "--name",
    metavar="NAME",
    help="The experiment's folder within the storage path. If FILE has several experiments, this picks one.",
)
@click.option(
    "--storage-path",
    metavar="PATH",
    help="The folder or bucket URI where experiments are kept.  [default: ./tuner_results]",
)
@_num_samples
@_overrides
@click.option("--resume", is_flag=True, default=None, help="Continue the experiment of this name.")
@_allow_changes
@_warm_start
@_address
@click.option("--dry-run", is_flag=True, help="Check the settings and show sample configs, but run no trial.")
def run(file: str, overrides: tuple[str, ...], dry_run: bool, **flags: Any) -> None:
    """Run the experiment that a file describes.

    FILE is an experiment file in YAML or JSON, or a W&B sweep file. The options override its settings.
    """
    from tuner.cli.commands import run

    sys.exit(run.run_file(file, overrides, dry_run, flags))


@main.command()
@click.argument("file")
def convert(file: str) -> None:
    """Print a W&B sweep file as an experiment file.

    The experiment file goes to standard output, and runs the same search as the sweep in FILE.
    """
    from tuner.cli.commands import convert

    convert.convert_file(file)


@main.command()
@_directory
@_num_samples
@click.option("--errored", "resume_errored", is_flag=True, default=None, help="Also retry the trials that failed.")
@_overrides
@_allow_changes
@_warm_start
@_address
def resume(directory: str, overrides: tuple[str, ...], **flags: Any) -> None:
    """Continue an experiment from its folder.

    Finished trials do not run again, and interrupted trials restart from their checkpoints. The settings are the stored
    ones, unless options change them. --set may also change the search.
    """
    from tuner.cli.commands import resume

    sys.exit(resume.resume_folder(directory, overrides, flags))


@main.command()
@_directory
@_trials
@click.option("--top", type=click.IntRange(min=1), metavar="K", help="Extend the K best configs.")
@_overrides
@_address
def extend(directory: str, trials: tuple[str, ...], top: int | None, overrides: tuple[str, ...], **flags: Any) -> None:
    """Train finished trials further from their checkpoints.

    Name each TRIAL or give --top; the default is the best trial. Say how far to train with --set config.epochs=27, or
    with --set stop.training_iteration=27.
    """
    from tuner.cli.commands import extend

    sys.exit(extend.extend_trials(directory, trials, top, overrides, flags))


@main.command()
@_directory
@_trials
@click.option("--top", type=click.IntRange(min=1), metavar="K", help="Rerun the K best configs.")
@click.option(
    "--seeds", type=click.IntRange(min=1), metavar="N", help="Train each config under the same N fresh seeds."
)
@click.option(
    "--baseline",
    multiple=True,
    metavar="KEY=VALUE",
    help="Also train the winner's config with this value replaced. Repeat the option for several values.",
)
@_overrides
@_as_json
def rerun(directory: str, **options: Any) -> None:
    """Train configs again from the start, in a new experiment.

    Name each TRIAL or give --top; the default is the best trial. The first TRIAL counts as the winner. Without --seeds,
    each trial keeps its own seed, and the verdict says whether its value was reproduced. With --seeds, it says whether
    the winner beats the others by more than noise.
    """
    from tuner.cli.commands import rerun

    sys.exit(rerun.rerun_trials(directory, **options))


@main.command()
@click.argument("directories", nargs=-1, required=True, metavar="DIR DIR...")
@_as_json
@click.option(
    "-o", "--output", metavar="FILE.html", help="Also write a page that plots the best value against compute time."
)
def compare(directories: tuple[str, ...], as_json: bool, output: str | None) -> None:
    """Show several experiments side by side.

    The table has each experiment's best value and compute time, and the settings that differ between them.
    """
    from tuner.cli.commands import compare

    compare.show_comparison(directories, as_json, output)


@main.command()
@_directory
@_trials
def stop(directory: str, trials: tuple[str, ...]) -> None:
    """Stop a running experiment, or some of its trials.

    With no TRIAL, the whole experiment stops, and can be resumed later. Otherwise only those trials end.
    """
    from tuner.cli.commands import steer

    steer.stop(directory, trials)


@main.command()
@_directory
@_assignments
def add(directory: str, assignments: tuple[str, ...]) -> None:
    """Have a running experiment try a config next.

    Give each parameter as KEY=VALUE, as in lr=0.01 or optimizer.momentum=0.9. Those that you leave out are drawn from
    the search space.
    """
    from tuner.cli.commands import steer

    steer.add(directory, assignments)


@main.command("set")
@_directory
@_assignments
def set_limits(directory: str, assignments: tuple[str, ...]) -> None:
    """Change the limits of a running experiment.

    KEY is num_samples, time_budget_s, trial_timeout_s or max_concurrent_trials.
    """
    from tuner.cli.commands import steer

    steer.set_limits(directory, assignments)


@main.command()
@_directory
@_as_json
def status(directory: str, as_json: bool) -> None:
    """Show an experiment's progress and leading trials.

    This also works while the experiment runs.
    """
    from tuner.cli.commands import status

    status.show_status(directory, as_json)


@main.command()
@_directory
@_as_json
@click.option("--metric", metavar="NAME", help="Rank by this metric instead of the experiment's.")
@click.option(
    "--mode",
    type=click.Choice(["min", "max"], case_sensitive=False),
    help="Whether lower or higher values are better.  [default: the experiment's]",
)
@click.option(
    "--scope",
    type=click.Choice(["last", "all"], case_sensitive=False),
    help="Rank trials by their last value, or by their best at any iteration.  [default: the experiment's]",
)
@click.option("--top", type=click.IntRange(min=1), metavar="K", help="List the K best configs.")
def best(
    directory: str, as_json: bool, metric: str | None, mode: str | None, scope: str | None, top: int | None
) -> None:
    """Show the best trial, with its config and checkpoint.

    With --top, it lists the best configs instead, and says which are tied with the first.
    """
    from tuner.cli.commands import best

    best.show_best(directory, as_json, metric, mode, scope, top)


@main.command()
@_directory
@click.argument("trial", required=False)
def explain(directory: str, trial: str | None) -> None:
    """Say why each trial stopped, and what looks wrong.

    It also suggests what to do next. Given a TRIAL, it shows that trial's config, results, history and error instead.
    """
    from tuner.cli.commands import explain

    explain.explain(directory, trial)


@main.command()
@_directory
@click.option(
    "--format",
    "form",
    type=click.Choice(["csv", "jsonl"], case_sensitive=False),
    help="The format to write.  [default: by the suffix of the output file, or else csv]",
)
@click.option("--history", is_flag=True, help="Write a row for each result, instead of for each trial.")
@click.option("-o", "--output", metavar="FILE", help="The file to write.  [default: standard output]")
def export(directory: str, form: str | None, history: bool, output: str | None) -> None:
    """Write the trials or their results as CSV or JSON Lines."""
    from tuner.cli.commands import export

    export.export(directory, form, history, output)


@main.command()
@_directory
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    default="report.html",
    show_default=True,
    help="The file to write, or - for standard output.",
)
@click.option("--include-output", is_flag=True, help="Include the end of each trial's output, which may hold secrets.")
def report(directory: str, output: str, include_output: bool) -> None:
    """Write an HTML page for exploring an experiment.

    The page is one file, and works offline.
    """
    from tuner.cli.commands import report

    report.write_report(directory, output, include_output)


@main.command()
@_directory
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="The port to listen on; 0 for any.  [default: 8070, or else a free one]",
)
def dashboard(directory: str, port: int | None) -> None:
    """Serve the report as a live page.

    The server listens only on 127.0.0.1, and does not change the experiment. DIR may also be a folder of experiments.
    """
    from tuner.dashboard.server import Dashboard

    with Dashboard(directory, port) as server:
        click.echo(server.url)
        click.echo("Open that address in a browser. Ctrl-C ends the dashboard, and not the experiment.", err=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


@main.command()
def schema() -> None:
    """Print the JSON Schema of an experiment file.

    An editor can use it to complete and check the file's settings.
    """
    import json

    from tuner.cli.json_schema import experiment_schema

    click.echo(json.dumps(experiment_schema(), indent=2))


@main.command()
@_directory
@click.option(
    "--scheduler",
    required=True,
    metavar="SPEC",
    help="The scheduler's name, or YAML such as '{type: asha, grace_period: 3}'.",
)
@click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="How many trials run at a time.  [default: as recorded]"
)
@_as_json
def simulate(directory: str, scheduler: str, workers: int | None, as_json: bool) -> None:
    """Estimate what another scheduler would have saved.

    This replays the recorded learning curves and trains nothing. It also says whether the best trial would have been
    kept.
    """
    from tuner.cli.commands import simulate

    simulate.show_simulation(directory, scheduler, workers, as_json)
