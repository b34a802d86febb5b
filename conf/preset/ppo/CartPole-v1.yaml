collector:
  num_envs: 8

policy:
  lr: lin_1e-3

trainer:
  step_per_collect: 1024
  episode_per_test: 24
