# For buffer=hindsight.
policy:
  hidden_sizes: [64, 64]
  normalize_obs: true
  lr: 1e-3
  gamma: 0.95
  initial_alpha: 0.1

trainer:
  total_steps: 20_000
  step_per_epoch: 4000
  episode_per_test: 20
  batch_size: 128
