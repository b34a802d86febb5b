collector:
  num_envs: 8

policy:
  hidden_sizes: [64, 64]
  lr: lin_1e-3
  n_step: 5
  target_update: 100

trainer:
  update_per_step: 0.25
  episode_per_test: 24
