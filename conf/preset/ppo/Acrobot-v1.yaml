collector:
  num_envs: 8

policy:
  lr: lin_1e-3

trainer:
  total_steps: 200_000
  episode_per_test: 24
