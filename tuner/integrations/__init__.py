"""Thin layers over `run()` and `Analysis`: Ray Tune's API, scikit-learn, training libraries and loggers."""

from tuner.integrations.loggers.mlflow import MLflowCallback
from tuner.integrations.loggers.tensorboard import TensorBoardCallback
from tuner.integrations.loggers.wandb import WandbCallback

__all__ = ["MLflowCallback", "TensorBoardCallback", "WandbCallback"]
