# Most of these ranges learn badly or not at all. PBT moves the population to the part that works.
trainable: tuner.rl:PPO
metric: evaluation_reward_mean
mode: max
num_samples: 8
search_alg: random
scheduler:
  type: pbt
  burn_in_period: 12          # a policy that is learning to swing up first scores worse than one that does nothing
  perturbation_interval: 2
  quantile_fraction: 0.5
  resample_probability: 0.05  # a fresh draw from such ranges would ruin most copies
  synch: true
stop: {training_iteration: 24}
keep_checkpoints_num: 1
config:
  env: Pendulum-v1
  num_workers: 0          # each trial samples in its own process, and takes one CPU
  num_envs_per_worker: 16
  rollout_length: 200     # one episode
  num_epochs: 5
  evaluation_interval: 2  # one for each round
  lr: {loguniform: [1e-6, 1e-1]}
  gamma: {ordinal: [0.5, 0.8, 0.9, 0.95, 0.99, 0.999]}
  lambda: {uniform: [0.3, 1]}
  clip_param: {loguniform: [0.01, 1]}
  entropy_coeff: {loguniform: [1e-4, 1]}
