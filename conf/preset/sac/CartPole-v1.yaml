collector:
  num_envs: 8

policy:
  hidden_sizes: [64, 64]
  normalize_obs: true
  lr: lin_2e-3
  n_step: 5
  tau: 0.02
  initial_alpha: 0.2

trainer:
  update_per_step: 0.25
  batch_size: 64
  step_per_epoch: 2000
  episode_per_test: 24
