"""Gradient boosting that reports as it goes, so that ASHA can stop it early: python examples/boosting.py"""

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import tuner

ROUNDS = 60


def train(config, data):
    x_train, x_val, y_train, y_val = data
    model = GradientBoostingClassifier(warm_start=True, max_features="sqrt", random_state=0, **config)
    for rounds in range(1, ROUNDS + 1):
        model.set_params(n_estimators=rounds).fit(x_train, y_train)
        tuner.report(loss=log_loss(y_val, model.predict_proba(x_val)), accuracy=model.score(x_val, y_val))


if __name__ == "__main__":
    data = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
    analysis = tuner.run(
        tuner.with_parameters(train, data=data),
        config={
            "learning_rate": tuner.loguniform(0.02, 1),
            "max_depth": tuner.randint(1, 7),
            "min_samples_leaf": tuner.lograndint(1, 60),
        },
        metric="loss",
        mode="min",
        num_samples=16,
        # The first rounds favour the highest learning rate, whatever comes of it.
        scheduler={"type": "asha", "grace_period": 15, "reduction_factor": 2, "max_t": ROUNDS},
    )
    print(f"Accuracy {analysis.best_result['accuracy']:.3f}, with {analysis.best_config}")
