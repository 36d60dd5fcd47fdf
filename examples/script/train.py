"""Fits a small network to a wave. It knows nothing of tuner, and needs only the standard library."""

import argparse
import math
import random

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--width", type=int, default=16)
parser.add_argument("--optimizer", choices=["sgd", "momentum"], default="sgd")
parser.add_argument("--beta", type=float, default=0.9, help="for the momentum optimizer")
parser.add_argument("--epochs", type=int, default=27)
options = parser.parse_args()

rng = random.Random(0)
samples = [(x, math.sin(3 * x) + rng.gauss(0, 0.05)) for x in (rng.uniform(-1, 1) for _ in range(600))]
training, validation = samples[:500], samples[500:]
units = [[rng.gauss(0, 1), rng.gauss(0, 1), 0.0] for _ in range(options.width)]  # input weight, bias, output weight
velocities = [[0.0] * 3 for _ in units]
beta = options.beta if options.optimizer == "momentum" else 0


def error(x, y):
    return sum(out * math.tanh(weight * x + bias) for weight, bias, out in units) - y


for epoch in range(1, options.epochs + 1):
    for x, y in training:
        slope = max(min(error(x, y), 10), -10)
        for unit, velocity in zip(units, velocities, strict=True):
            activation = math.tanh(unit[0] * x + unit[1])
            inner = slope * unit[2] * (1 - activation**2)
            for index, gradient in enumerate((inner * x, inner, slope * activation)):
                velocity[index] = beta * velocity[index] - options.lr * gradient
                unit[index] += velocity[index]
    loss = sum(abs(error(x, y)) for x, y in validation) / len(validation)
    print(f"epoch {epoch}: val_loss={loss:.5f}")
