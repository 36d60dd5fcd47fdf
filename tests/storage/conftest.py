import pytest

import tuner


def train(config):
    saved = tuner.get_checkpoint()
    for step in range(saved.load() + 1 if saved else 1, 4):
        tuner.report({"loss": config["x"] / step}, checkpoint=step if step == 2 else None)


@pytest.fixture
def folder(run_inline, tmp_path):
    """A finished experiment of two trials, each with three results and a checkpoint at the second."""
    run_inline(train, config={"x": tuner.uniform(0, 1)}, metric="loss", mode="min", num_samples=2, seed=0)
    return tmp_path / "exp"
