policy:
  hidden_sizes: [64, 64]
  lr: 2e-3
  gamma: 0.98
  initial_alpha: 0.3

trainer:
  total_steps: 10_000
  step_per_epoch: 1000
  batch_size: 128
