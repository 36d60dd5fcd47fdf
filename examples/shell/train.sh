#!/bin/sh
# Gradient descent with momentum in a narrow valley. It prints a JSON line after each epoch.
# Usage: train.sh RATE MOMENTUM
awk -v rate="$1" -v momentum="$2" 'BEGIN {
  x = y = 1
  for (epoch = 1; epoch <= 27; epoch++) {
    for (step = 0; step < 5; step++) {
      vx = momentum * vx - rate * x
      vy = momentum * vy - rate * 25 * y
      x += vx
      y += vy
    }
    printf "{\"loss\": %g}\n", (x * x + 25 * y * y) / 2
    fflush()
    if (system("sleep 0.02")) exit 1
  }
}'
