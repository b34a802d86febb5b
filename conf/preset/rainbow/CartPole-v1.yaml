policy:
  hidden_sizes: [64, 64]
  lr: lin_1e-3
  v_min: 0

trainer:
  update_per_step: 0.5
  step_per_epoch: 2500
  episode_per_test: 20

collector:
  num_envs: 4
