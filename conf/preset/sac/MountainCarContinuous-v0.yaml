# After RL Zoo's entry, with half its batch. Without sde, the car learns to stand still.
policy:
  exploration: sde
  sde_period: 32
  log_std_init: -3
  hidden_sizes: [64, 64]
  gamma: 0.9999
  alpha: 0.1
  tau: 0.01

trainer:
  total_steps: 50_000
  step_per_epoch: 2500
  episode_per_test: 20
  warmup_steps: 0
