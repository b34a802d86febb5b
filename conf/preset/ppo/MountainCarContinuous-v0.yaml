# Large noise that is held for long. With less, the car may learn to stand before it finds the flag.
collector:
  num_envs: 8

policy:
  exploration: sde
  sde_period: 128
  log_std_init: 0
  gamma: 0.999

trainer:
  total_steps: 50_000
  step_per_epoch: 4096
  episode_per_test: 24
