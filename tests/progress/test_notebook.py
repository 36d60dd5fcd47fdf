import nbclient
import nbformat

RUN = """
import tuner
config = {"x": tuner.uniform(0, 1), "name": tuner.grid_search(["<b>bold</b>", "plain"])}
analysis = tuner.run(lambda c: c["x"], config=config, metric="loss", mode="min", num_samples=2, executor="inline")
"""


def test_a_real_kernel_shows_progress_results_and_plots(tmp_path):
    cells = [nbformat.v4.new_code_cell(source) for source in (RUN, "analysis", "analysis.plot_slices()")]
    notebook = nbformat.v4.new_notebook(cells=cells)
    nbclient.execute(notebook, cwd=str(tmp_path))
    progress, results, plot = ([out.data for out in cell.outputs if "data" in out] for cell in notebook.cells)
    assert len(progress) == 1 and '<progress value="1.000">' in progress[0]["text/html"]
    for html in (progress[0]["text/html"], results[0]["text/html"]):
        assert "4 finished" in html and "<td>&lt;b&gt;bold&lt;/b&gt;</td>" in html
    assert any("application/vnd.plotly.v1+json" in data for data in plot)
