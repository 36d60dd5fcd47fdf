"""The `plot_*` figures, as Chromium draws them."""

import shutil

import plotly.io
import pytest
from playwright.sync_api import sync_playwright
from plotly.graph_objects import layout

LOSSES = [0.01, 0.012, 0.013, 0.5, 30, 1e4]


@pytest.fixture(scope="module")
def page():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert path, "These tests need Chromium on PATH. `make test` installs it where it can."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"]).new_page()


def show(page, figure, path):
    figure.write_html(path)
    page.goto(path.as_uri())
    page.wait_for_selector(".modebar-btn", state="attached")


def buttons(page):
    return page.eval_on_selector_all(".modebar-btn", "all => all.map(each => each.dataset.title)")


def test_no_figure_offers_to_upload_its_data(page, analyse, tmp_path):
    figure = analyse(*([loss] for loss in LOSSES)).plot_best_so_far()
    show(page, figure, tmp_path / "plot.html")
    assert "Zoom" in buttons(page) and "Share chart..." not in buttons(page)
    # A notebook is handed this JSON, and draws it with a config of its own.
    page.evaluate(
        "json => Plotly.newPlot(document.querySelector('.js-plotly-plot'), JSON.parse(json))", plotly.io.to_json(figure)
    )
    assert "Zoom" in buttons(page) and "Share chart..." not in buttons(page)


@pytest.mark.parametrize("name", ["best_so_far", "slices", "learning_curves"])
def test_a_log_axis_shows_a_zero_and_has_labels_at_any_zoom(page, analyse, tmp_path, name):
    show(page, getattr(analyse(*([loss] for loss in [*LOSSES, 0])), f"plot_{name}")(), tmp_path / "plot.html")
    heights = page.eval_on_selector_all(
        ".scatterlayer .point", "all => all.map(each => each.getBoundingClientRect().y)"
    )
    assert len({round(height / 10) for height in heights}) >= 5
    assert page.locator(".annotation-text").all_text_contents() == ["exactly 0"]
    for low, high in [(0.011, 0.014), (0.015, 0.09), (0.011, 0.9)]:
        zoom = "to => Plotly.relayout(document.querySelector('.js-plotly-plot'), {'yaxis.range': to.map(Math.log10)})"
        page.evaluate(zoom, [low, high])
        labels = [float(label) for label in page.locator(".ytick text").all_text_contents()]
        assert len(labels) >= 2
        if "minorloglabels" in layout.YAxis():  # an older Plotly writes 0.02 as a small 2
            assert all(low <= label <= high for label in labels)
