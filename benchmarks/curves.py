"""Learning curves from real training, for every config of two small grids. They are cached, not committed."""

import itertools
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits, make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

EPOCHS = 27
CACHE = Path(__file__).parent / "cache" / "curves"


def network(lr, width, batch_size, alpha):
    images, labels = load_digits(return_X_y=True)
    x, x_val, y, y_val = train_test_split(images / 16, labels, train_size=600, test_size=600, random_state=0)
    model = MLPClassifier((width,), learning_rate_init=lr, batch_size=batch_size, alpha=alpha, random_state=0)
    for _ in range(EPOCHS):
        model.partial_fit(x, y, classes=range(10))
        yield log_loss(y_val, model.predict_proba(x_val))


def boosting(lr, leaves, leaf_size, features):
    """An epoch is two trees."""
    x, x_val, y, y_val = train_test_split(*make_friedman1(1200, noise=1, random_state=0), test_size=0.5, random_state=0)
    model = HistGradientBoostingRegressor(
        learning_rate=lr, max_leaf_nodes=leaves, min_samples_leaf=leaf_size, max_features=features,
        max_iter=2 * EPOCHS, max_bins=32, early_stopping=False, random_state=0,
    )  # fmt: skip
    for prediction in itertools.islice(model.fit(x, y).staged_predict(x_val), 1, None, 2):
        yield mean_squared_error(y_val, prediction)


FAMILIES = {
    "network": (
        network,
        {
            "lr": np.geomspace(1e-4, 0.3, 9).tolist(),
            "width": [8, 16, 32, 64, 128],
            "batch_size": [32, 64, 128, 300],
            "alpha": np.geomspace(1e-4, 10, 5).tolist(),
        },
    ),
    "boosting": (
        boosting,
        {
            "lr": np.geomspace(0.01, 1, 9).tolist(),
            "leaves": [2, 3, 5, 9, 17],
            "leaf_size": [2, 5, 15, 40, 100],
            "features": [0.1, 0.25, 0.5, 1.0],
        },
    ),
}


def recorded(family):
    """The validation loss, with an axis for each hyperparameter and a last one for the epoch."""
    train, grid = FAMILIES[family]
    path = CACHE / f"{family}.npy"
    if not path.exists():
        began = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            curves = [list(train(*values)) for values in itertools.product(*grid.values())]
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, np.reshape(curves, [*map(len, grid.values()), EPOCHS]))
        print(f"Recorded {len(curves)} {family} curves in {time.perf_counter() - began:.0f} s", flush=True)
    return np.load(path)
