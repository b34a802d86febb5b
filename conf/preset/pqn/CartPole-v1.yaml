trainer:
  step_per_epoch: 5120
  episode_per_test: 32
