import pytest

import tuner


@pytest.fixture
def analyse(tmp_path):
    """An experiment with a trial for each curve of losses. Text in a curve fails the trial there."""

    def make(*curves, saves=(), **settings):
        settings = {"metric": "loss", "mode": "min", "search_alg": "random", **settings}
        with tuner.Study({"model": {"lr": tuner.uniform(0, 1)}}, path=tmp_path, **settings) as study:
            for curve in curves:
                trial = study.ask()
                for step, loss in enumerate(curve, 1):
                    if isinstance(loss, str):
                        study.tell(trial, error=loss)
                    else:
                        metrics = loss if isinstance(loss, dict) else {"loss": loss}
                        study.report(trial, metrics, checkpoint=(trial.number, step) if step in saves else None)
                study.tell(trial)
        return tuner.load(tmp_path)

    return make
