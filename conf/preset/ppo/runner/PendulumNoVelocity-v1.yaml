collector:
  num_envs: 8

policy:
  memory: gru
  gamma: 0.95
  log_std_init: 0
  lr: lin_1e-3

trainer:
  total_steps: 300_000
  step_per_epoch: 20_000
  batch_size: 128
  episode_per_test: 48
