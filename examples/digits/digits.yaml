trainable: train.py:train
metric: val_accuracy
mode: max
num_samples: 60
scheduler: {type: asha, max_t: 27, grace_period: 3, reduction_factor: 3}
keep_checkpoints_num: 1
config:
  epochs: 27
  layers: {choice: [[64], [128], [256], [128, 64], [256, 128]]}
  batch_size: {ordinal: [16, 32, 64, 128]}
  weight_decay: {loguniform: [1e-6, 1e-1]}
  optimizer:
    choice:
      - {name: adam, lr: {loguniform: [1e-4, 3e-2]}}
      - {name: sgd, lr: {loguniform: [1e-3, 2e-1]}, momentum: {uniform: [0.5, 0.95]}}
