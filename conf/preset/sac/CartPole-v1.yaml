collector:
  num_envs: 8

policy:
  hidden_sizes: [64, 64]
  normalize_obs: true
  lr: 5e-4
  critic_lr: 2e-3
  n_step: 5
  tau: 0.02
  initial_alpha: 2
  target_entropy: 0.5

trainer:
  update_per_step: 0.25
  batch_size: 64
  step_per_epoch: 2000
  episode_per_test: 24
