"""Thin layers over `run()` and `Analysis`: Ray Tune's API, scikit-learn, TensorBoard and MLflow."""

from tuner.integrations.mlflow import MLflowCallback
from tuner.integrations.tensorboard import TensorBoardCallback

__all__ = ["MLflowCallback", "TensorBoardCallback"]
