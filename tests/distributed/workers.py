"""Actors import this module."""

import os
import subprocess

import numpy as np

import tuner
from tests.execution.support import until
from tuner.distributed import check_message, should_stop

TRUTH = np.array([2.0, -1.0])


def rows_of(index):
    """Each worker's batch has another size."""
    return np.random.default_rng(index).normal(size=(4 + 3 * index, 2))


def gradient(weights, x):
    return x.T @ (x @ (weights - TRUTH)) / len(x)


class CannotBeUnpickledError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class Regression:
    def __init__(self, index_worker, lr=0.1, gate=None, gated=None):
        self.index, self.lr, self.weights = index_worker, lr, np.zeros(2)
        self.gate, self.gated, self.was_told = gate, gated, False

    def get_weights(self):
        return [self.weights]

    def set_weights(self, weights):
        self.weights = weights[0]
        self.weights += 0  # they must be writable

    def sample(self):
        if self.index == self.gated:
            until(lambda: should_stop() or (self.gate and self.gate.exists()))
            self.was_told = should_stop()
        return {"x": rows_of(self.index)}

    def compute_gradients(self, batch):
        return [gradient(self.weights, batch["x"])], self.index

    def apply_gradients(self, gradients):
        self.weights = self.weights - self.lr * gradients[0]

    def fail_oddly(self):
        raise CannotBeUnpickledError(1, 2)

    def end_a_child(self):
        child = subprocess.Popen(["sleep", "300"])
        child.terminate()
        return child.wait(30)

    def facts(self):
        print(f"hello from {self.index}")
        return {"pid": os.getpid(), "trial": tuner.get_context().get_trial_id(), "message": check_message("m")}


class Broken:
    def __init__(self, index_worker):
        if index_worker:
            raise ValueError("no data here")
