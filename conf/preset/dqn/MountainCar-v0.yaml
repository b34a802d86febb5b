# Random actions almost never reach the flag. Q starts above every true return, and a slow target
# keeps it there in states that are yet to be seen, so the greedy policy does the exploring.
collector:
  num_envs: 4

buffer:
  size: 20_000

policy:
  hidden_sizes: [64, 64]
  normalize_obs: true
  lr: lin_2e-3
  epsilon: lin_1_to_0.02_over_5%
  n_step: 6
  target_update: 1000

trainer:
  total_steps: 120_000
  update_per_step: 0.5
  batch_size: 128
  step_per_epoch: 10_000
  episode_per_test: 32
