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

    Exit codes: 0 done, 1 the experiment failed, 2 bad input, 130 or 143 interrupted and resumable.
    """


def _locations(folders: tuple[str, ...]) -> list[str] | None:
    """Now, since a resume changes the directory."""
    if not folders:
        return None
    from tuner.storage.locations import location_of

    return list(map(location_of, folders))


_directory = click.argument("directory", metavar="DIR")
_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
_num_samples = click.option("--num-samples", type=int, help="Configs for each grid cell.")
_address = click.option("--address", help="The Ray cluster to join.")
_allow_changes = click.option(
    "--allow-changes", is_flag=True, default=None, help="Let a resume change config, search_alg and scheduler."
)
_warm_start = click.option(
    "--warm-start",
    multiple=True,
    metavar="DIR",
    callback=lambda context, option, folders: _locations(folders),
    help="An earlier experiment to learn from. Give it once for each.",
)
_trials = click.argument("trials", nargs=-1, metavar="[TRIAL]...")
_top = click.option("--top", type=click.IntRange(min=1), metavar="K", help="Take the best K configs.")
_assignments = click.argument("assignments", nargs=-1, required=True, metavar="KEY=VALUE...")
_overrides = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a setting, as in config.lr=0.01."
)


@main.command()
@click.argument("file")
@click.option("--name", help="The experiment's folder within the storage path.")
@click.option("--storage-path", help="Where experiments are kept.  [default: ./tuner_results]")
@_num_samples
@_overrides
@click.option("--resume", is_flag=True, default=None, help="Go on with the experiment of this name.")
@_allow_changes
@_warm_start
@_address
@click.option("--dry-run", is_flag=True, help="Check everything and show sample configs, but run nothing.")
def run(file: str, overrides: tuple[str, ...], dry_run: bool, **flags: Any) -> None:
    """Run the experiment that a YAML or JSON file describes, or a W&B sweep file."""
    from tuner.cli.commands import run

    sys.exit(run.run_file(file, overrides, dry_run, flags))


@main.command()
@click.argument("file")
def convert(file: str) -> None:
    """Print a W&B sweep file as the experiment file that means the same."""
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
    """Go on with an experiment, from its folder alone. --set may change the search."""
    from tuner.cli.commands import resume

    sys.exit(resume.resume_folder(directory, overrides, flags))


@main.command()
@_directory
@_trials
@_top
@_overrides
@_address
def extend(directory: str, trials: tuple[str, ...], top: int | None, overrides: tuple[str, ...], **flags: Any) -> None:
    """Train finished trials on from their checkpoints; by default the best.

    Say how far with --set config.epochs=27, or --set stop.training_iteration=27.
    """
    from tuner.cli.commands import extend

    sys.exit(extend.extend_trials(directory, trials, top, overrides, flags))


@main.command()
@_directory
@_trials
@_top
@click.option("--seeds", type=click.IntRange(min=1), metavar="N", help="Give each config the same N fresh seeds.")
@click.option("--baseline", multiple=True, metavar="KEY=VALUE", help="Also run the winner's config with this value.")
@_overrides
@_as_json
def rerun(directory: str, **options: Any) -> None:
    """Train configs again from the start, in a new experiment; by default the best, under its own seed.

    With --seeds, it says whether the winner beats the others by more than noise.
    """
    from tuner.cli.commands import rerun

    sys.exit(rerun.rerun_trials(directory, **options))


@main.command()
@click.argument("directories", nargs=-1, required=True, metavar="DIR DIR...")
@_as_json
@click.option("-o", "--output", metavar="FILE.html", help="Also write a page of the best so far against compute.")
def compare(directories: tuple[str, ...], as_json: bool, output: str | None) -> None:
    """Show experiments side by side: their best, their compute, and what differs in their settings."""
    from tuner.cli.commands import compare

    compare.show_comparison(directories, as_json, output)


@main.command()
@_directory
@_trials
def stop(directory: str, trials: tuple[str, ...]) -> None:
    """End those trials of a running experiment; or with none, stop the experiment, resumably."""
    from tuner.cli.commands import steer

    steer.stop(directory, trials)


@main.command()
@_directory
@_assignments
def add(directory: str, assignments: tuple[str, ...]) -> None:
    """Have a running experiment try this config next. What it leaves out is drawn."""
    from tuner.cli.commands import steer

    steer.add(directory, assignments)


@main.command("set")
@_directory
@_assignments
def set_limits(directory: str, assignments: tuple[str, ...]) -> None:
    """Change num_samples, time_budget_s, trial_timeout_s or max_concurrent_trials of a running experiment."""
    from tuner.cli.commands import steer

    steer.set_limits(directory, assignments)


@main.command()
@_directory
@_as_json
def status(directory: str, as_json: bool) -> None:
    """Show how far an experiment is, also while it runs."""
    from tuner.cli.commands import status

    status.show_status(directory, as_json)


@main.command()
@_directory
@_as_json
@click.option("--metric", help="Rank by this metric instead of the experiment's.")
@click.option("--mode", type=click.Choice(["min", "max"], case_sensitive=False))
@click.option(
    "--scope",
    type=click.Choice(["last", "all"], case_sensitive=False),
    help="Rank trials by their last value, or by the best of all.  [default: the experiment's]",
)
@_top
def best(
    directory: str, as_json: bool, metric: str | None, mode: str | None, scope: str | None, top: int | None
) -> None:
    """Show the best trial, with its config and checkpoint; or with --top, the leading configs and their ties."""
    from tuner.cli.commands import best

    best.show_best(directory, as_json, metric, mode, scope, top)


@main.command()
@_directory
@click.argument("trial", required=False)
def explain(directory: str, trial: str | None) -> None:
    """Say why each trial stopped, and what looks wrong."""
    from tuner.cli.commands import explain

    explain.explain(directory, trial)


@main.command()
@_directory
@click.option(
    "--format",
    "form",
    type=click.Choice(["csv", "jsonl"], case_sensitive=False),
    help="[default: csv, or by the name of the output]",
)
@click.option("--history", is_flag=True, help="A row for each result, instead of for each trial.")
@click.option("-o", "--output", metavar="FILE", help="[default: standard output]")
def export(directory: str, form: str | None, history: bool, output: str | None) -> None:
    """Write the trials, or all their results, as a table."""
    from tuner.cli.commands import export

    export.export(directory, form, history, output)


@main.command()
@_directory
@click.option("-o", "--output", metavar="FILE", default="report.html", show_default=True)
@click.option("--include-output", is_flag=True, help="Add the end of what trials printed, which may hold secrets.")
def report(directory: str, output: str, include_output: bool) -> None:
    """Write one offline HTML page to explore the experiment in."""
    from tuner.cli.commands import report

    report.write_report(directory, output, include_output)


@main.command()
@_directory
@click.option("--port", type=click.IntRange(0, 65535), help="[default: 8070, or else any that is free]")
def dashboard(directory: str, port: int | None) -> None:
    """Serve the report live and read-only, on loopback. DIR may also be a folder of experiments."""
    from tuner.dashboard.server import Dashboard

    with Dashboard(directory, port) as server:
        click.echo(server.url)
        click.echo("Open that address in a browser. Ctrl-C ends the dashboard, and not the experiment.", err=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


@main.command()
def schema() -> None:
    """Print the JSON Schema of an experiment file, for editors."""
    import json

    from tuner.cli.json_schema import experiment_schema

    click.echo(json.dumps(experiment_schema(), indent=2))


@main.command()
@_directory
@click.option("--scheduler", required=True, help="A name, or YAML such as '{type: asha, grace_period: 3}'.")
@click.option("--workers", type=click.IntRange(min=1), help="Trials at a time.  [default: as recorded]")
@_as_json
def simulate(directory: str, scheduler: str, workers: int | None, as_json: bool) -> None:
    """Tell what another scheduler would have saved on an experiment's curves."""
    from tuner.cli.commands import simulate

    simulate.show_simulation(directory, scheduler, workers, as_json)
