"""Population Based Training of a neural network on the digits data: python examples/pbt_network.py"""

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import tuner
from tuner.schedulers import PopulationBasedTraining

EPOCHS = 20


def network(config, weights):
    """A new optimizer each time, so that the config's values take effect and not the donor's."""
    model = MLPClassifier((64,), solver="sgd", batch_size=32, random_state=tuner.get_context().get_seed())
    model.set_params(learning_rate_init=config["lr"], alpha=config["weight_decay"])
    if weights:
        model.partial_fit([[0] * 64] * 32, [0] * 32, classes=range(10))  # makes it allocate its layers
        for own, saved in zip(model.coefs_ + model.intercepts_, weights, strict=True):
            own[:] = saved
    return model


def train(config, data):
    x_train, x_val, y_train, y_val = data
    saved = tuner.get_checkpoint()
    weights, start = saved.load() if saved else (None, 0)
    model = network(config, weights)
    for epoch in range(start, EPOCHS):
        model.partial_fit(x_train, y_train, classes=range(10))
        metrics = {"loss": log_loss(y_val, model.predict_proba(x_val)), "accuracy": model.score(x_val, y_val)}
        tuner.report(metrics, checkpoint=(model.coefs_ + model.intercepts_, epoch + 1))


if __name__ == "__main__":
    images, labels = load_digits(return_X_y=True)
    analysis = tuner.run(
        tuner.with_parameters(train, data=train_test_split(images / 16, labels, random_state=0)),
        config={"lr": tuner.loguniform(1e-4, 0.3), "weight_decay": tuner.loguniform(1e-5, 1)},
        metric="loss",
        mode="min",
        num_samples=8,
        scheduler=PopulationBasedTraining(perturbation_interval=2),
        keep_checkpoints_num=1,
    )
    print(f"Accuracy {analysis.best_result['accuracy']:.3f}, from these weights' history:")
    for stint in analysis.ancestry():
        print(f"  epochs {stint.start + 1}-{stint.end} in {stint.trial_id}, with lr {stint.config['lr']:.3g}")
