command: >
  python train.py --lr {lr} --width {width} --optimizer {optimizer.name} --beta {optimizer.beta}
metric_patterns:
  val_loss: val_loss=(\S+)
metric: val_loss
mode: min
num_samples: 20
scheduler: median
config:
  lr: {loguniform: [1e-4, 0.3]}
  width: {lograndint: [2, 32]}
  optimizer:
    choice:
      - {name: sgd}            # it has no beta, so `--beta` is left out
      - {name: momentum, beta: {uniform: [0.5, 0.95]}}
