collector:
  num_envs: 8

policy:
  gamma: 0.95
  log_std_init: 0
  max_kl: lin_0.01
  critic_steps: 10

trainer:
  total_steps: 250_000
  episode_per_test: 24
