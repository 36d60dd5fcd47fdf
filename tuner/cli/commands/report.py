"""`tuner report`."""

import click

from tuner.cli.output import open_output
from tuner.dashboard.html import page_html
from tuner.dashboard.report import report_content
from tuner.storage.locations import store_at


def write_report(directory: str, output: str, includes_output: bool) -> None:
    page = page_html(report_content(store_at(directory), includes_output))
    with open_output(output) as file:
        file.write(page)
    if output != "-":
        click.echo(f"Wrote {output}", err=True)
