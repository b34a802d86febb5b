collector:
  num_envs: 16

policy:
  lr: lin_1e-3
  gae_lambda: 0.98

trainer:
  total_steps: 600_000
  step_per_collect: 256
  repeat_per_collect: 4
  step_per_epoch: 25_000
  episode_per_test: 32
