collector:
  num_envs: 8

policy:
  memory: gru
  lr: lin_1e-3

trainer:
  step_per_collect: 1024
  batch_size: 128
  episode_per_test: 24
