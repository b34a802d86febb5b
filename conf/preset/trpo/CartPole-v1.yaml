collector:
  num_envs: 8

trainer:
  step_per_epoch: 5000
  episode_per_test: 24
