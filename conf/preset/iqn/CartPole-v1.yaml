collector:
  num_envs: 8

policy:
  hidden_sizes: [64, 64]
  normalize_obs: true
  lr: lin_2e-3
  n_step: 8
  target_update: 50
  epsilon: lin_1_to_0.05_over_10%
  num_acting_quantiles: 8
  num_cosines: 16

trainer:
  update_per_step: 0.25
  step_per_epoch: 2000
  episode_per_test: 24
