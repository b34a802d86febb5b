policy:
  hidden_sizes: [64, 64]
  lr: 1e-3

trainer:
  total_steps: 4000
  step_per_epoch: 1000
  batch_size: 128
