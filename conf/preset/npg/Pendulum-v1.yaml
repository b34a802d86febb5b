collector:
  num_envs: 8

policy:
  gamma: 0.95
  log_std_init: 0

trainer:
  total_steps: 150_000
  episode_per_test: 24
