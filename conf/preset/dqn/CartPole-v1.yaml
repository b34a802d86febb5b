policy:
  hidden_sizes: [64, 64]
  lr: lin_1e-3

trainer:
  step_per_epoch: 5000
  episode_per_test: 20
