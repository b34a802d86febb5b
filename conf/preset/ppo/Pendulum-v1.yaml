collector:
  num_envs: 8

policy:
  gamma: 0.95
  log_std_init: 0
  lr: lin_1e-3

trainer:
  episode_per_test: 24
