collector:
  num_envs: 8

policy:
  gamma: 0.95
  log_std_init: 0
  step_size: lin_1
  critic_steps: 10

trainer:
  episode_per_test: 24
