"""Search from a loop of your own, with no Ray: python examples/ask_tell.py. Run it again and nothing is redone."""

from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import tuner

x, y = load_wine(return_X_y=True)
space = {"C": tuner.loguniform(1e-3, 1e3), "gamma": tuner.loguniform(1e-5, 10)}
with tuner.Study(space, metric="accuracy", mode="max", num_samples=20, path="tuner_results/wine") as study:
    while trial := study.ask():
        study.tell(trial, cross_val_score(make_pipeline(StandardScaler(), SVC(**trial.config)), x, y).mean())
    analysis = study.analysis()
print(f"Accuracy {analysis.best_result['accuracy']:.3f}, with {analysis.best_config}")
