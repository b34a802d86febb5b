collector:
  num_envs: 8

policy:
  hidden_sizes: [64, 64]
  normalize_obs: true
  lr: lin_2e-3
  target_update: 50
  v_min: 0

trainer:
  update_per_step: 0.25
  step_per_epoch: 2000
  episode_per_test: 24
