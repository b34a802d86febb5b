policy:
  hidden_sizes: [64, 64]
  lr: 2e-3
  gamma: 0.98
  tau: 0.02
  initial_alpha: 0.3
  num_quantiles: 10
  dropped_quantiles: 1

trainer:
  total_steps: 7000
  step_per_epoch: 1000
  batch_size: 64
