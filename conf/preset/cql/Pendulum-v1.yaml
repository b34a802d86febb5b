policy:
  hidden_sizes: [64, 64]
  lr: 3e-3
  gamma: 0.95
  tau: 0.05
  alpha: 1
  conservative_weight: 10
  num_samples: 2

trainer:
  total_steps: 3000
  step_per_epoch: 1000
  batch_size: 128
