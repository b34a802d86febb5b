collector:
  num_envs: 4

policy:
  hidden_sizes: [64, 64]
  lr: lin_1e-3

trainer:
  update_per_step: 0.5
  episode_per_test: 24
