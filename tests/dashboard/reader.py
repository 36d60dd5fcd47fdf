"""What a reader does with the page, and sees on it."""

from click.testing import CliRunner
from playwright.sync_api import expect

from tuner.cli import main


def write_report(folder, *flags):
    report = folder / "report.html"
    assert (
        CliRunner().invoke(main, ["report", str(folder), "-o", str(report), *flags], catch_exceptions=False).exit_code
        == 0
    )
    return report


def open_report(page, folder, *flags, view=""):
    requests, report = [], write_report(folder, *flags)
    page.on("request", lambda request: request.url.startswith("data:") or requests.append(request.url))
    page.goto(report.as_uri() + view)
    expect(page.locator("#count")).to_be_visible()
    assert requests == [report.as_uri()]


def plot(page, name):
    """In view and drawn."""
    card = page.locator(f'[data-plot="{name}"]')
    card.evaluate("card => card.scrollIntoView({block: 'center'})")
    expect(card).not_to_have_attribute("aria-busy", "true")
    return card


def dots(page, name):
    return plot(page, name).locator("path.point")


def ticks(page, name, axis="y"):
    labels = plot(page, name).locator(f".{axis}tick").all_text_contents()
    return [float(label) for label in labels if label != "no value"]


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def heading(page, key):
    return page.locator(f'th[data-key="{key}"]')


def column(page, key):
    index = heading(page, key).evaluate("cell => cell.cellIndex")
    return page.locator(f".table tbody td:nth-child({index + 1})").all_text_contents()


def select(page, query):
    """Gives the ids on the table's first page."""
    page.fill("#search", query)
    return set(page.locator(".table tbody button").all_text_contents())


def copied(page, button):
    button.click()
    expect(button).to_have_attribute("data-done", "Copied")
    return page.evaluate("navigator.clipboard.readText()")
