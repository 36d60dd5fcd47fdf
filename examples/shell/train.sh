#!/bin/sh
# Gradient descent with momentum in a narrow valley. After each epoch it saves a checkpoint and prints a JSON line.
# Usage: train.sh RATE MOMENTUM
set -eu
rate=$1 momentum=$2
saves=${TUNER_SAVE_DIR:-$(mktemp -d)}
epoch=0 state="1 1 0 0"
if [ -n "${TUNER_CHECKPOINT:-}" ]; then
  read -r epoch state <"$TUNER_CHECKPOINT/state"
fi

while [ "$epoch" -lt 27 ]; do
  epoch=$((epoch + 1))
  state=$(echo "$state" | awk -v rate="$rate" -v momentum="$momentum" '{
    x = $1; y = $2; vx = $3; vy = $4
    for (step = 0; step < 5; step++) {
      vx = momentum * vx - rate * x
      vy = momentum * vy - rate * 25 * y
      x += vx
      y += vy
    }
    printf "%.17g %.17g %.17g %.17g", x, y, vx, vy
  }')
  loss=$(echo "$state" | awk '{ printf "%g", ($1 * $1 + 25 * $2 * $2) / 2 }')
  sleep 0.02

  mkdir "$saves/$epoch"
  echo "$epoch $state" >"$saves/$epoch/state"
  echo "{\"loss\": $loss, \"tuner_checkpoint\": \"$epoch\"}"
done
