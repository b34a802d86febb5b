policy:
  hidden_sizes: [64, 64]
  lr: 3e-3
  gamma: 0.95
  tau: 0.05
  inverse_temperature: 0.3

trainer:
  total_steps: 4000
  step_per_epoch: 1000
  batch_size: 128
