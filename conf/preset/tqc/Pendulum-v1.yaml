policy:
  hidden_sizes: [64, 64]
  lr: 1e-3
  gamma: 0.98
  num_quantiles: 10
  dropped_quantiles: 1

trainer:
  total_steps: 10_000
  step_per_epoch: 1000
  batch_size: 128
