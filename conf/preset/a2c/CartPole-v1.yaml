collector:
  num_envs: 8

trainer:
  total_steps: 300_000
  episode_per_test: 24
