command: sh train.sh {rate} {momentum}
metric: loss
mode: min
num_samples: 20
scheduler: {type: asha, max_t: 27, reduction_factor: 3}
config:
  rate: {loguniform: [1e-3, 0.1]}
  momentum: {uniform: [0, 0.95]}
