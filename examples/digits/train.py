"""A small neural network on scikit-learn's handwritten digits, reported and saved after every epoch."""

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import tuner

images, labels = load_digits(return_X_y=True)
x_train, x_val, y_train, y_val = train_test_split(images / 16, labels, test_size=0.25, stratify=labels, random_state=0)


def build(config):
    optimizer = config["optimizer"]
    return MLPClassifier(
        hidden_layer_sizes=config["layers"],
        alpha=config["weight_decay"],
        batch_size=config["batch_size"],
        solver=optimizer["name"],
        learning_rate_init=optimizer["lr"],
        momentum=optimizer.get("momentum", 0.9),
        random_state=tuner.get_context().get_seed(),
    )


def train(config):
    saved = tuner.get_checkpoint()
    model, start = saved.load() if saved else (build(config), 0)
    for epoch in range(start, config["epochs"]):
        model.partial_fit(x_train, y_train, classes=range(10))
        metrics = {
            "val_accuracy": model.score(x_val, y_val),
            "val_loss": log_loss(y_val, model.predict_proba(x_val)),
        }
        tuner.report(metrics, checkpoint=(model, epoch + 1))
