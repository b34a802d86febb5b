policy:
  hidden_sizes: [64, 64]
  lr: 3e-3
  gamma: 0.98
  tau: 0.05

trainer:
  total_steps: 2000
  step_per_epoch: 500
  batch_size: 128
