policy:
  hidden_sizes: [64, 64]
  lr: lin_1e-3
  initial_alpha: 0.2

trainer:
  update_per_step: 0.5
  batch_size: 64
  step_per_epoch: 2500
  episode_per_test: 20

collector:
  num_envs: 4
