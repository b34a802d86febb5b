policy:
  hidden_sizes: [64, 64]
  lr: 1e-3
  gamma: 0.98
  tau: 0.01
  exploration_std: 0.2

trainer:
  total_steps: 12_000
  step_per_epoch: 1000
  batch_size: 128
